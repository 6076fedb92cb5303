#include "forward-compatibility.h"

#include <elf.h>
#include <stdlib.h>
#include <unistd.h>

#include "attempt.h"
#include "json.h"
#include "library-names.h"

/** It holds JSON such as {"format":1,"CUDA version":"13.2","driver":[535,570],"device":[1,2,14]}. */
#define NOTE_SECTION ".note.cuda.fwd_compatibility"
/** The brands in every such note so far: the data centre's, vGPU's and Quadro's, and no GeForce or Titan. */
#define USUAL_BRANDS "[1,2,7,8,9,10,11,12,13,14]"
/** The feature branches from before such notes. NVIDIA supports no cuda-compat on them. */
#define FEATURE_BRANCHES "[495,520,530,545,555]"
#ifdef __aarch64__
#define MACHINE EM_AARCH64
#else
#define MACHINE EM_X86_64
#endif

static bool lists(const char *array, long number) {
  for (const char *each = json_first(array); each; each = json_next(each))
    if (json_is_number(each, number)) return true;
  return false;
}

struct exports check_forward_compatible(struct root *root, const char *path, const struct hardware *hardware) {
  const char *version = libcuda_version(name_of(path));
  if (compare_versions(version, hardware->driver_version) <= 0)
    fail("it is no newer than the node's driver, %s", hardware->driver_version);
  const int fd = open_regular(root, path);
  if (fd < 0) fail("it is not a regular file");
  const struct exports exports = read_exports(fd);
  if (exports.machine != MACHINE) fail("it is for another processor");
  if (!sorted_contains(&exports.functions, "cuInit")) fail("it has no cuInit");

  // Older releases have no note.
  const char *note = read_note(fd, NOTE_SECTION), *fields = note ? json_parse(note) : NULL;
  close(fd);
  const long branch = strtol(hardware->driver_version, NULL, 10);
  const bool is_likely_supported = strtol(version, NULL, 10) > branch && !lists(FEATURE_BRANCHES, branch);
  if (!(note ? lists(json_member(fields, "driver"), branch) : is_likely_supported))
    fail("it does not support the node's driver branch, %ld", branch);
  const char *brands = note ? json_member(fields, "device") : USUAL_BRANDS;
  FOR_EACH(brand, hardware->brands) {
    if (!lists(brands, strtol(brand, NULL, 10))) fail("it does not support this kind of GPU (NVML's brand %s)", brand);
  }
  return exports;
}
