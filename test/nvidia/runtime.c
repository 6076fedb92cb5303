/* Prints what CUDA's runtime answers as far as it gets with no GPU, and then the file of cuInit. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int cudaDriverGetVersion(int *), cudaRuntimeGetVersion(int *), cudaGetDeviceCount(int *);

int main(void) {
  int driver = 0, runtime = 0, count = 0;
  cudaDriverGetVersion(&driver);
  cudaRuntimeGetVersion(&runtime);
  int result = cudaGetDeviceCount(&count);
  Dl_info info;
  if (!dladdr(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuInit"), &info)) return 1;
  printf("{\"driver\": %d, \"runtime\": %d, \"result\": %d, \"file\": \"%s\"}\n", driver, runtime, result, basename(info.dli_fname));
  return 0;
}
