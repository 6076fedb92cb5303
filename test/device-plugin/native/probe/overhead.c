/* Commands that take memory without asking for any: libraries, a context's limits, and green and old contexts. */
#include <stdio.h>

#include "probe.h"

static void *library, *kernel, *green;

/* library MIB: loads one whose kernel `chain` uses a table of that size. The PTX suits a real driver too. */
static int load_library(const struct request *request) {
  char ptx[512];
  snprintf(ptx, sizeof ptx,
           ".version 7.0\n.target sm_70\n.address_size 64\n"
           ".visible .global .b8 table[%llu];\n"
           ".visible .entry chain(.param .u64 out, .param .u32 n) {\n"
           "  .reg .u32 %%n;\n  ld.param.u32 %%n, [n];\n  st.global.u8 [table], %%n;\n  ret;\n}\n",
           (unsigned long long)(request->numbers[0] * MIB));
  TRY(cu.cuLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0));
  return cu.cuLibraryGetKernel(&kernel, library, "chain");
}

/* use-library launch|function */
static int use_library(const struct request *request) {
  if (is(request, "function")) return cu.cuKernelGetFunction(&(void *){NULL}, kernel);
  TRY(launch_kernel(kernel, NULL, 1));
  return cu.cuStreamSynchronize(NULL);
}

static int unload_library(const struct request *request) { return cu.cuLibraryUnload(library); }

/* limit stack|heap BYTES */
static int set_limit(const struct request *request) {
  return cu.cuCtxSetLimit(is(request, "stack") ? LIMIT_STACK : LIMIT_HEAP, request->numbers[0]);
}

static int create_green(const struct request *request) {
  uint64_t resource[64] = {0};
  void *description;
  TRY(cu.cuDeviceGetDevResource(0, resource, RESOURCE_SM));
  TRY(cu.cuDevResourceGenerateDesc(&description, resource, 1));
  return cu.cuGreenCtxCreate(&green, description, 0, GREEN_DEFAULT_STREAM);
}

static int destroy_green(const struct request *request) { return cu.cuGreenCtxDestroy(green); }

static int create_old(const struct request *request) { return cu.cuCtxCreate(&context, 0, 0); }

static int create_gl(const struct request *request) { return cu.cuGLCtxCreate_v2(&context, 0, 0); }

static int attach(const struct request *request) { return cu.cuCtxAttach(&context, 0); }

static int detach(const struct request *request) { return cu.cuCtxDetach(context); }

const struct command overhead_commands[] = {
    {"library", load_library},  {"use-library", use_library},   {"unload-library", unload_library},
    {"limit", set_limit},       {"create-green", create_green}, {"destroy-green", destroy_green},
    {"create-old", create_old}, {"create-gl", create_gl},       {"attach", attach},
    {"detach", detach},         {0},
};
