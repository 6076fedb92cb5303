/* For the fake libcuda. The real one loads its JIT compiler in this way, and needs the one of its own version. */
#include <dlfcn.h>

const char *fakeJitVersion(void) {
  void *compiler = dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW);
  return compiler ? ((const char *(*)(void))dlsym(compiler, "jitVersion"))() : "none";
}
