/* Commands about contexts and the process. */
#include <stdio.h>
#include <unistd.h>

#include "probe.h"

void *context;

static int retain(const struct request *request) {
  TRY(cu.cuDevicePrimaryCtxRetain(&context, 0));
  return cu.cuCtxSetCurrent(context);
}

static int release(const struct request *request) { return cu.cuDevicePrimaryCtxRelease_v2(0); }

static int reset(const struct request *request) { return cu.cuDevicePrimaryCtxReset_v2(0); }

/* create VERSION */
static int create(const struct request *request) {
  if (request->numbers[0] == 2) return cu.cuCtxCreate_v2(&context, 0, 0);
  if (request->numbers[0] == 3) return cu.cuCtxCreate_v3(&context, NULL, 0, 0, 0);
  return cu.cuCtxCreate_v4(&context, NULL, 0, 0);
}

static int destroy(const struct request *request) { return cu.cuCtxDestroy_v2(context); }

static int synchronize(const struct request *request) { return cu.cuCtxSynchronize(); }

/* sleep MS */
static int sleep_ms(const struct request *request) {
  nap_ms(request->numbers[0]);
  return SUCCESS;
}

/* module MIB */
static int load_module(const struct request *request) {
  char ptx[64];
  void *module;
  snprintf(ptx, sizeof ptx, ".global .b8 table[%llu];", (unsigned long long)(request->numbers[0] * MIB));
  return cu.cuModuleLoadData(&module, ptx);
}

/* Forks a child that idles for a minute, and replies with its pid. */
static int fork_idler(const struct request *request) {
  pid_t child = fork();
  if (child == 0) {
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    sleep(60);
    _exit(0);
  }
  reply((uint64_t)child);
  return child > 0 ? SUCCESS : INVALID_VALUE;
}

const struct command context_commands[] = {
    {"retain", retain},    {"release", release},    {"reset", reset},           {"create", create}, {"destroy", destroy},
    {"sync", synchronize}, {"module", load_module}, {"fork-idler", fork_idler}, {"sleep", sleep_ms}, {0},
};
