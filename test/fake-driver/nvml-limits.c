/* The memory limits that driver 615 keeps for each cgroup. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nvml-double.h"

enum { FIRST_WITH_LIMITS = 615 };

/* Setting takes it without `used`. */
struct memory_limits {
  const char *cgroup;
  unsigned long long soft, hard, used;
};

static int find_cgroup(const struct gpu *gpu, const struct memory_limits *limits, struct stat *folder) {
  if (atoi(DRIVER_VERSION) < FIRST_WITH_LIMITS) return FUNCTION_NOT_FOUND;
  CHECK(gpu, limits);
  if (has_fault("mig", gpu)) return NOT_SUPPORTED;
  return limits->cgroup && stat(limits->cgroup, folder) == 0 ? SUCCESS : NOT_FOUND;
}

/* The real one takes a soft limit too, and leaks it when the cgroup goes. This one refuses it, so that tests notice. */
int nvmlDeviceSetMemoryLimits_v1(const struct gpu *gpu, const struct memory_limits *limits) {
  struct stat folder;
  int status = find_cgroup(gpu, limits, &folder);
  if (status != SUCCESS) return status;
  if (limits->soft != 0) return INVALID_ARGUMENT;
  if (has_fault("denied", gpu) || access(limits->cgroup, W_OK) != 0) return NO_PERMISSION;
  return ledger_set_limit(root, gpu, folder.st_ino, has_fault("forgetful", gpu) ? UINT64_MAX : limits->hard) ? SUCCESS : UNKNOWN;
}

/* It gives the nearest limit at or above the cgroup, and does not count the use. */
int nvmlDeviceGetMemoryLimits_v1(const struct gpu *gpu, struct memory_limits *limits) {
  struct stat folder;
  int status = find_cgroup(gpu, limits, &folder);
  if (status != SUCCESS) return status;
  uint64_t hard;
  char dir[PATH_MAX];
  snprintf(dir, sizeof dir, "%s", limits->cgroup);
  while (!ledger_limit(&ledger, gpu, folder.st_ino, &hard)) {
    dev_t tree = folder.st_dev;
    *strrchr(dir, '/') = '\0';
    if (stat(dir, &folder) != 0 || folder.st_dev != tree) return NOT_SUPPORTED;
  }
  *limits = (struct memory_limits){limits->cgroup, 0, hard, 0};
  return SUCCESS;
}
