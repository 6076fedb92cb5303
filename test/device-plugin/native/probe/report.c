/* Commands that reply with what the driver reports. */
#include <dlfcn.h>
#include <string.h>

#include "probe.h"

/* Replies with cuMemGetInfo's free and total, and cuDeviceTotalMem. */
static int info(const struct request *request) {
  size_t available, total, device_total;
  TRY(cu.cuMemGetInfo_v2(&available, &total));
  TRY(cu.cuDeviceTotalMem_v2(&device_total, 0));
  reply(available);
  reply(total);
  reply(device_total);
  return SUCCESS;
}

/* The same by the functions from before CUDA 3.2. */
static int old_info(const struct request *request) {
  unsigned available, total, device_total;
  TRY(cu.cuMemGetInfo(&available, &total));
  TRY(cu.cuDeviceTotalMem(&device_total, 0));
  reply(available);
  reply(total);
  reply(device_total);
  return SUCCESS;
}

static void *nvml(const char *name) {
  void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW), *function = library ? dlsym(library, name) : NULL;
  if (!function) fail("cannot find", name);
  return function;
}

/* Replies with total, free and used, by NVML's first version and then by its second, and last what is reserved. */
static int nvml_info(const struct request *request) {
  void *gpu;
  unsigned long long first[3];
  struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
  } second = {.version = sizeof second | 2u << 24};
  TRY(((int (*)(void))nvml("nvmlInit_v2"))());
  TRY(((int (*)(unsigned, void **))nvml("nvmlDeviceGetHandleByIndex_v2"))(0, &gpu));
  TRY(((int (*)(void *, void *))nvml("nvmlDeviceGetMemoryInfo"))(gpu, first));
  TRY(((int (*)(void *, void *))nvml("nvmlDeviceGetMemoryInfo_v2"))(gpu, &second));
  uint64_t numbers[] = {first[0], first[1], first[2], second.total, second.free, second.used, second.reserved};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) reply(numbers[i]);
  return ((int (*)(void))nvml("nvmlShutdown"))();
}

/* Replies with the driver's version, and whether that function is the driver's own. */
static int version(const struct request *request) {
  int number;
  Dl_info library;
  TRY(cu.cuDriverGetVersion(&number));
  reply((uint64_t)number);
  reply(dladdr((void *)cu.cuDriverGetVersion, &library) && strstr(library.dli_fname, "libcuda.real.so"));
  return SUCCESS;
}

/* has NAME: reports whether dlsym finds the function, and whether dlerror then has something to say. */
static int has(const struct request *request) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  dlerror();
  reply(dlsym(library, request->word) != NULL);
  reply(dlerror() != NULL);
  return SUCCESS;
}

/* break [NAME]: makes that function of the fake driver fail, or none. */
static int break_function(const struct request *request) {
  return ((int (*)(const char *))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "fakeCudaBreak"))(request->word);
}

const struct command report_commands[] = {
    {"info", info}, {"old-info", old_info}, {"nvml", nvml_info}, {"version", version}, {"has", has}, {"break", break_function}, {0},
};
