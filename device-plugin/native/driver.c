#include "driver.h"

#include <dlfcn.h>

#include "exports.h"

enum { CAPTURE_RELAXED = 2 };

struct driver driver;

__attribute__((constructor)) static void find_functions(void) {
  void *real = dlopen("libcuda.real.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!real) return;
#define FIND(name, ...) driver.name = (CUresult(*)(__VA_ARGS__))dlsym(real, #name);
  WRAPPED_FUNCTIONS(FIND)
  CALLED_FUNCTIONS(FIND)
  /* What was not found must not show up as the application's own error. */
  dlerror();
  /* Programs use dlsym to learn what a driver can do. Which driver lies below is known only now. */
#define WITHDRAW_IF_MISSING(name, ...)                                                                       \
  if (!driver.name) withdraw_export(#name);
  WRAPPED_FUNCTIONS(WITHDRAW_IF_MISSING)
}

/* The driver knows best which version a name and flags mean, so its answer is what gets matched. */
static CUresult substitute(CUresult result, void **function) {
  if (result != CUDA_SUCCESS || !*function) return result;
#define SWAP(name, ...)                                                                                      \
  if (*function == (void *)driver.name) *function = (void *)name;
  WRAPPED_FUNCTIONS(SWAP)
  return result;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
  return substitute(REAL(cuGetProcAddress, name, function, version, flags), function);
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  return substitute(REAL(cuGetProcAddress_v2, name, function, version, flags, status), function);
}

handle current_context(void) {
  handle context = 0;
  REAL(cuCtxGetCurrent, &context);
  return context;
}

int relax_capture_mode(void) {
  int mode = CAPTURE_RELAXED;
  REAL(cuThreadExchangeStreamCaptureMode, &mode);
  return mode;
}

void restore_capture_mode(int mode) { REAL(cuThreadExchangeStreamCaptureMode, &mode); }
