/* The routes to the driver's functions: `link`, `dlsym`, `cuGetProcAddress` and `cuGetProcAddress_v2`. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "probe.h"

typedef int getter(const char *name, void **function, int version, uint64_t flags);
typedef int getter_v2(const char *name, void **function, int version, uint64_t flags, int *status);

struct driver cu;

/* As the CUDA runtime does, it asks the exported function for itself, and uses the answer from then on. */
static void *ask(void *library, const char *route, const char *name, int version, uint64_t flags) {
  void *own = NULL, *function = NULL;
  if (strcmp(route, "cuGetProcAddress") == 0) {
    ((getter *)dlsym(library, route))("cuGetProcAddress", &own, 11030, 0);
    ((getter *)own)(name, &function, version, flags);
  } else if (strcmp(route, "cuGetProcAddress_v2") == 0) {
    ((getter_v2 *)dlsym(library, route))("cuGetProcAddress", &own, 13000, 0, NULL);
    ((getter_v2 *)own)(name, &function, version, flags, NULL);
  }
  return function;
}

static void *find(const char *route, const char *symbol, int version, bool per_thread, void *linked) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) fail("cannot load", dlerror());
  char name[64];
  snprintf(name, sizeof name, "%.*s", (int)strcspn(symbol, "_"), symbol);
  void *function = strcmp(route, "link") == 0    ? linked
                   : strcmp(route, "dlsym") == 0 ? dlsym(library, symbol)
                                                 : ask(library, route, name, version, per_thread ? PROC_PER_THREAD : 0);
  if (!function) fail("cannot find", symbol);
  return function;
}

#define FIND(name, version, parameters) cu.name = (int(*) parameters)find(route, #name, version, per_thread, (void *)name);
#define FIND_VARIANT(name, version, parameters)                                                      \
  cu.name = (int(*) parameters)find(route, per_thread ? #name "_ptsz" : #name, version, per_thread, \
                                    per_thread ? (void *)name##_ptsz : (void *)name);

void find_functions(const char *route, bool per_thread) { CUDA_FUNCTIONS(FIND, FIND_VARIANT) }
