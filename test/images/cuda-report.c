/* Tells what a CUDA program meets in its container, as JSON.
 *
 *   cuda-report            on the fake driver: the files in use, its GPU's memory, and the percentage of the time
 *                          that it got the GPU in about a second
 *   cuda-report --version  on any driver: only the API version and the files in use
 *   cuda-report LIBRARY    whether the loader finds that */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { KERNEL_MS = 2, STEPS = 150 };

static void *libcuda;

static void *find(const char *name) {
  void *function = libcuda ? dlsym(libcuda, name) : NULL;
  if (function) return function;
  fprintf(stderr, "%s\n", dlerror());
  exit(1);
}

static void check(const char *name, int result) {
  if (result == 0) return;
  fprintf(stderr, "%s failed with CUDA error %d\n", name, result);
  exit(1);
}

#define TRY(name, parameters, ...) ((int(*) parameters)find(#name))(__VA_ARGS__)
#define CALL(name, ...) check(#name, TRY(name, __VA_ARGS__))

static char *file_of(const char *name) {
  Dl_info library;
  return dladdr(find(name), &library) ? realpath(library.dli_fname, NULL) : "?";
}

static double now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void use_gpu(void) {
  void *context, *module, *kernel;
  unsigned long long memory;
  size_t total;
  CALL(cuInit, (unsigned), 0);
  CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
  CALL(cuCtxSetCurrent, (void *), context);
  CALL(cuDeviceTotalMem_v2, (size_t *, int), &total, 0);
  int large = TRY(cuMemAlloc_v2, (unsigned long long *, size_t), &memory, 8ULL << 30);
  CALL(cuMemAlloc_v2, (unsigned long long *, size_t), &memory, 1024);
  CALL(cuModuleLoadData, (void **, const char *), &module, ".visible .entry chain");
  CALL(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, "chain");

  unsigned iterations = KERNEL_MS * 500000;
  void *parameters[] = {&memory, &iterations};
  double start = now_ms();
  for (int i = 0; i < STEPS; i++) {
    CALL(cuLaunchKernel, (void *, int, int, int, int, int, int, int, void *, void **, void **), kernel, 1, 1, 1, 1, 1,
         1, 0, NULL, parameters, NULL);
    CALL(cuStreamSynchronize, (void *), NULL);
  }
  printf(", \"percent\": %.0f", 100 * STEPS * KERNEL_MS / (now_ms() - start));
  printf(", \"mib\": %zu, \"of8Gi\": %d", total >> 20, large);
  printf(", \"jit\": \"%s\"", ((const char *(*)(void))find("fakeJitVersion"))());
}

int main(int argc, char **argv) {
  if (argc > 1 && argv[1][0] != '-') return puts(dlopen(argv[1], RTLD_NOW) ? "true" : "false") == EOF;
  int version;
  libcuda = dlopen("libcuda.so.1", RTLD_NOW);
  CALL(cuDriverGetVersion, (int *), &version);
  printf("{\"version\": %d, \"first\": \"%s\", \"driver\": \"%s\"", version, file_of("cuInit"),
         file_of("cuDriverGetVersion"));
  if (argc == 1) use_gpu();
  puts("}");
}
