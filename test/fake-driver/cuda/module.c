/* Modules, which take their memory as they load, and libraries, which take it at their kernel's first use. */
#include "module.h"

#include <stdio.h>
#include <string.h>

/* A granule, or the size of a `.global .b8 name[SIZE]` in its PTX. */
static int size_of(const char *ptx, uint64_t *bytes) {
  unsigned long long size = 0;
  const char *global = strstr(ptx, ".global .b8 ");
  if (global && sscanf(global, "%*[^[][%llu", &size) != 1) return INVALID_VALUE;
  *bytes = size > GRANULE ? round_up(size, GRANULE) : GRANULE;
  return SUCCESS;
}

static int load(void **module, const char *ptx) {
  uint64_t bytes;
  TRY(size_of(ptx, &bytes));
  return create_holding(MODULE, sizeof(struct module), bytes, module);
}

/* A real library serves every context. This one serves that which is current now. */
static int load_lazily(void **library, const char *ptx) {
  uint64_t bytes;
  TRY(size_of(ptx, &bytes));
  TRY(create_holding(MODULE, sizeof(struct module), 0, library));
  ((struct module *)*library)->deferred_bytes = bytes;
  return SUCCESS;
}

int finish_loading(struct module *module) {
  if (module->deferred_bytes == 0) return SUCCESS;
  TRY(take_memory(module->object.owner->device, module->deferred_bytes));
  module->object.bytes = module->deferred_bytes;
  module->deferred_bytes = 0;
  return SUCCESS;
}

static int unload(void *module) {
  end(alive(module, MODULE));
  return SUCCESS;
}

static int get_kernel(void **kernel, void *module) {
  *kernel = alive(module, MODULE);
  return SUCCESS;
}

static int get_function(void **function, void *module) {
  TRY(finish_loading(alive(module, MODULE)));
  return get_kernel(function, module);
}

API(cuModuleLoadData, (void **module, const char *ptx), load(module, ptx))
API(cuModuleUnload, (void *module), unload(module))
API(cuModuleGetFunction, (void **function, void *module, const char *name), get_function(function, module))
API(cuLibraryLoadData,
    (void **library, const char *ptx, void *jit, void *jit_values, unsigned jit_count, void *options, void *values, unsigned count),
    load_lazily(library, ptx))
API(cuLibraryUnload, (void *library), unload(library))
API(cuLibraryGetKernel, (void **kernel, void *library, const char *name), get_kernel(kernel, library))
API(cuKernelGetFunction, (void **function, void *kernel), get_function(function, kernel))
