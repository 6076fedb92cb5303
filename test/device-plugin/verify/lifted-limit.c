/* Linked into the stand-in with `--wrap=limits_read`, this switches off its cap (-DNO_CAP) or else its pacing. */
#include "../../../device-plugin/native/limits-file.h"

bool __real_limits_read(struct limits *limits);

bool __wrap_limits_read(struct limits *limits) {
  if (!__real_limits_read(limits)) return false;
#ifdef NO_CAP
  limits->memory_bytes = UINT64_C(1) << 40;
#else
  limits->core = limits->core_limit = 100;
#endif
  return true;
}
