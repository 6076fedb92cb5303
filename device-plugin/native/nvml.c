/* The stand-in libnvidia-ml.so.1. It shows the share as the GPU's memory, to nvidia-smi and to frameworks. */
#include <dlfcn.h>
#include <pthread.h>

#include "usage-file.h"

enum { SUCCESS = 0, NOT_SUPPORTED = 3, FUNCTION_NOT_FOUND = 13 };

struct memory {
  uint64_t total, free, used;
};

struct memory_v2 {
  unsigned version;
  uint64_t total, reserved, free, used;
};

static int (*real)(void *, struct memory *);
static int (*real_v2)(void *, struct memory_v2 *);
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void prepare(void) {
  void *library = dlopen("libnvidia-ml.real.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return;
  real = (int (*)(void *, struct memory *))dlsym(library, "nvmlDeviceGetMemoryInfo");
  real_v2 = (int (*)(void *, struct memory_v2 *))dlsym(library, "nvmlDeviceGetMemoryInfo_v2");
  dlerror();
  usage_file_open();
}

/* It only reports, so without limits the driver's own figures stand. */
static bool read_share(struct memory *memory) {
  struct limits limits;
  if (!usage_file || !limits_read(&limits)) return false;
  uint64_t used = usage_file_used(&limits);
  *memory = (struct memory){.total = limits.memory_bytes, .free = limits.memory_bytes - used, .used = used};
  return true;
}

/* A GPU that uses the host's memory, as GB10 does, reports no size of its own. A share of it still has one. */
static bool may_replace(int result, const void *memory) { return memory && (result == SUCCESS || result == NOT_SUPPORTED); }

__attribute__((visibility("default"))) int nvmlDeviceGetMemoryInfo(void *device, struct memory *memory) {
  pthread_once(&once, prepare);
  int result = real ? real(device, memory) : FUNCTION_NOT_FOUND;
  return may_replace(result, memory) && read_share(memory) ? SUCCESS : result;
}

__attribute__((visibility("default"))) int nvmlDeviceGetMemoryInfo_v2(void *device, struct memory_v2 *memory) {
  pthread_once(&once, prepare);
  int result = real_v2 ? real_v2(device, memory) : FUNCTION_NOT_FOUND;
  struct memory share;
  if (!may_replace(result, memory) || !read_share(&share)) return result;
  *memory = (struct memory_v2){memory->version, share.total, 0, share.free, share.used};
  return SUCCESS;
}
