#include "driver.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* The signatures in driver.h are those of CUDA 11.4 to 12.0. */
enum { NEWEST_VERSION = 12000, STREAM_NON_BLOCKING = 1 };

struct driver driver;
handle own_stream;

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  _Exit(1);
}

void check(const char *name, int result) {
  if (result == SUCCESS) return;
  const char *error = NULL;
  if (CALL(cuGetErrorName, result, &error) == SUCCESS && error) fail("%s failed with %s", name, error);
  fail("%s failed with CUDA error %d", name, result);
}

/* As cudart does: dlopen by soname, dlsym for cuGetProcAddress, and that for the rest. */
static void find_functions(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) fail("%s", dlerror());
  int version = 0;
  int (*get_version)(int *) = (int (*)(int *))dlsym(library, "cuDriverGetVersion");
  check("cuDriverGetVersion", get_version ? get_version(&version) : NOT_SUPPORTED);
  if (version > NEWEST_VERSION) version = NEWEST_VERSION;

  void *entry = dlsym(library, version == NEWEST_VERSION ? "cuGetProcAddress_v2" : "cuGetProcAddress");
  if (!entry) fail("the driver has no cuGetProcAddress; it needs CUDA 11.4 or later");
  /* The older one takes no status, and so ignores the last argument. */
  int (*find)(const char *, void **, int, uint64_t, int *) = entry;
#define FIND(name, ...)                                                                                      \
  if (find(#name, &entry, version, 0, NULL) == SUCCESS) driver.name = entry;
  DRIVER_FUNCTIONS(FIND)
}

void driver_open(void) {
  handle context;
  find_functions();
  MUST(cuInit, 0);
  MUST(cuDevicePrimaryCtxRetain, &context, 0);
  MUST(cuCtxSetCurrent, context);
  MUST(cuStreamCreate, &own_stream, STREAM_NON_BLOCKING);
}
