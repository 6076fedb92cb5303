/* cuGetProcAddress, which maps a name, a CUDA version and the per-thread flag to one of this library's symbols. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

enum { FOUND, NO_SUCH_SYMBOL, VERSION_TOO_LOW };

/* The newest of a name comes first. A name that is not listed has had one symbol, without a suffix. */
static const struct revision {
  const char *name;
  int since;
  const char *suffix;
} revisions[] = {
    {"cuArray3DCreate", 3020, "_v2"},
    {"cuArrayCreate", 3020, "_v2"},
    {"cuCtxCreate", 12050, "_v4"},
    {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxCreate", 3020, "_v2"},
    {"cuCtxDestroy", 4000, "_v2"},
    {"cuCtxGetDevice", 13000, "_v2"},
    {"cuCtxPopCurrent", 4000, "_v2"},
    {"cuCtxPushCurrent", 4000, "_v2"},
    {"cuCtxSynchronize", 13000, "_v2"},
    {"cuDeviceGetUuid", 11040, "_v2"},
    {"cuDevicePrimaryCtxRelease", 11000, "_v2"},
    {"cuDevicePrimaryCtxReset", 11000, "_v2"},
    {"cuDeviceTotalMem", 3020, "_v2"},
    {"cuEventDestroy", 4000, "_v2"},
    {"cuGLCtxCreate", 3020, "_v2"},
    {"cuGetProcAddress", 12000, "_v2"},
    {"cuGraphAddKernelNode", 12000, "_v2"},
    {"cuGraphAddNode", 12030, "_v2"},
    {"cuGraphInstantiate", 11000, "_v2"},
    {"cuMemAlloc", 3020, "_v2"},
    {"cuMemAllocPitch", 3020, "_v2"},
    {"cuMemFree", 3020, "_v2"},
    {"cuMemGetInfo", 3020, "_v2"},
    {"cuMemcpyDtoDAsync", 3020, "_v2"},
    {"cuMemcpyDtoH", 3020, "_v2"},
    {"cuMemcpyDtoHAsync", 3020, "_v2"},
    {"cuMemcpyHtoD", 3020, "_v2"},
    {"cuStreamBeginCapture", 10010, "_v2"},
    {"cuStreamDestroy", 4000, "_v2"},
};

/* A handle's search starts with its own library, so it finds no stand-in. */
static void *own_symbol(const char *name, const char *suffix, const char *variant) {
  char symbol[128];
  Dl_info self;
  void *library = dladdr(revisions, &self) ? dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!library) return NULL;
  snprintf(symbol, sizeof symbol, "%s%s%s", name, suffix, variant);
  void *function = dlsym(library, symbol);
  dlclose(library);
  return function;
}

static int look_up(const char *name, void **function, int version, uint64_t flags) {
  const char *suffix = "";
  int missing = NO_SUCH_SYMBOL;
  for (size_t i = 0; i < sizeof revisions / sizeof *revisions && !*suffix; i++) {
    if (strcmp(revisions[i].name, name) != 0) continue;
    if (version >= revisions[i].since) suffix = revisions[i].suffix;
    else missing = VERSION_TOO_LOW;
  }
  *function = NULL;
  if (strncmp(name, "cu", 2) != 0 || strchr(name, '_')) return NO_SUCH_SYMBOL;
  if (flags & PROC_PER_THREAD) *function = own_symbol(name, suffix, "_ptsz");
  if (!*function && flags & PROC_PER_THREAD) *function = own_symbol(name, suffix, "_ptds");
  if (!*function) *function = own_symbol(name, suffix, "");
  return *function ? FOUND : missing;
}

int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
  if (!name || !function) return INVALID_VALUE;
  return look_up(name, function, version, flags) == FOUND ? SUCCESS : NOT_FOUND;
}

/* This one succeeds with a null function. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  if (!name || !function) return INVALID_VALUE;
  int found = look_up(name, function, version, flags);
  if (status) *status = found;
  return SUCCESS;
}
