/* Commands that keep the GPU busy. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

enum { KERNEL_MICROS = 1000, ITERATIONS_PER_MICRO = 500, STREAMS = 20, MOST_FLOODED = 256 };
/* What the fake driver moves in the time of one kernel. */
enum { KERNEL_BYTES = 1000000000 };
#define SHAPE 1, 1, 1, 1, 1, 1, 0

void *unlisted(const char *name) {
  void *function = dlsym(RTLD_DEFAULT, name);
  if (!function) fail("cannot find", name);
  return function;
}

int open_stream(const char *kind, void **stream) {
  if (strcmp(kind, "blocking") == 0) return cu.cuStreamCreate(stream, 0);
  if (strcmp(kind, "non-blocking") == 0) return cu.cuStreamCreate(stream, STREAM_NON_BLOCKING);
  if (strcmp(kind, "legacy") == 0) *stream = (void *)STREAM_LEGACY;
  else if (strcmp(kind, "per-thread") == 0) *stream = (void *)STREAM_PER_THREAD;
  else if (strcmp(kind, "null") == 0) *stream = NULL;
  else fail("no such stream", kind);
  return SUCCESS;
}

int load_kernel(void **kernel) {
  void *module;
  TRY(cu.cuModuleLoadData(&module, ""));
  return cu.cuModuleGetFunction(kernel, module, "chain");
}

int launch_kernel(void *kernel, void *stream, uint64_t micros) {
  void *parameters[] = {&(uint64_t){0}, &(int){(int)micros * ITERATIONS_PER_MICRO}};
  return cu.cuLaunchKernel(kernel, SHAPE, stream, parameters, NULL);
}

static int launch_as(const struct request *how, void *kernel, void *exec) {
  void *parameters[] = {&(uint64_t){0}, &(int){KERNEL_MICROS * ITERATIONS_PER_MICRO}};
  if (is(how, "kernel")) return launch_kernel(kernel, NULL, KERNEL_MICROS);
  if (is(how, "graph")) return cu.cuGraphLaunch(exec, NULL);
  if (is(how, "fill")) return UNLISTED(cuMemsetD8Async, uint64_t, int, size_t, void *)(0, 0, KERNEL_BYTES, NULL);
  if (is(how, "copy")) return UNLISTED(cuMemcpyDtoDAsync_v2, uint64_t, uint64_t, size_t, void *)(0, 0, KERNEL_BYTES, NULL);
  if (is(how, "ex")) return cu.cuLaunchKernelEx(&(struct launch_config){.grid = {1, 1, 1}, .block = {1, 1, 1}}, kernel, parameters, NULL);
  if (is(how, "cooperative")) return cu.cuLaunchCooperativeKernel(kernel, SHAPE, NULL, parameters);
  if (is(how, "multi-device"))
    return cu.cuLaunchCooperativeKernelMultiDevice(&(struct device_launch){kernel, {1, 1, 1}, {1, 1, 1}, 0, exec, parameters}, 1, 0);
  TRY(cu.cuParamSeti(kernel, 8, KERNEL_MICROS * ITERATIONS_PER_MICRO));
  if (is(how, "old")) return cu.cuLaunch(kernel);
  if (is(how, "grid")) return cu.cuLaunchGrid(kernel, 1, 1);
  if (is(how, "grid-async")) return cu.cuLaunchGridAsync(kernel, 1, 1, NULL);
  fail("no such launch", how->word);
}

/* launch KIND MS: waits for each kernel. */
static int launch(const struct request *request) {
  void *kernel, *stream, *graph, *exec;
  TRY(load_kernel(&kernel));
  TRY(open_stream("non-blocking", &stream));
  TRY(cu.cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  TRY(launch_kernel(kernel, stream, KERNEL_MICROS));
  TRY(cu.cuStreamEndCapture(stream, &graph));
  TRY(cu.cuGraphInstantiateWithFlags(&exec, graph, 0));
  for (uint64_t ms = 0; ms < request->numbers[0]; ms++) {
    TRY(launch_as(request, kernel, is(request, "graph") ? exec : stream));
    TRY(cu.cuCtxSynchronize());
  }
  return SUCCESS;
}

static int work_in_stream(const struct request *request) {
  void *kernel, *stream;
  TRY(load_kernel(&kernel));
  TRY(open_stream(request->word, &stream));
  for (uint64_t ms = 0; ms < request->numbers[0]; ms++) {
    TRY(launch_kernel(kernel, stream, KERNEL_MICROS));
    TRY(cu.cuStreamSynchronize(stream));
  }
  return SUCCESS;
}

/* work STREAM MS THREADS: MS is each thread's. */
static int work(const struct request *request) { return on_threads(request->numbers[1], work_in_stream, request); }

/* steps ENDING MS MICROS: steps of ten kernels, which end in a `free` or in a `copy` to the host. */
static int steps(const struct request *request) {
  void *kernel;
  uint64_t address, micros = request->numbers[1];
  TRY(load_kernel(&kernel));
  for (uint64_t done = 0; done < request->numbers[0] * 1000; done += 10 * micros) {
    TRY(cu.cuMemAlloc_v2(&address, MIB));
    for (int i = 0; i < 10; i++) TRY(launch_kernel(kernel, NULL, micros));
    if (is(request, "copy")) TRY(UNLISTED(cuMemcpyDtoH_v2, void *, uint64_t, size_t)(&(int){0}, address, sizeof(int)));
    TRY(cu.cuMemFree_v2(address));
  }
  return SUCCESS;
}

/* flood STREAM COUNT MICROS: never waits. Replies with the most kernels that were unfinished at once. */
static int flood(const struct request *request) {
  void *kernel, *stream, *events[MOST_FLOODED];
  uint64_t finished = 0, most = 0;
  if (request->numbers[0] > MOST_FLOODED) fail("too many kernels", request->word);
  TRY(load_kernel(&kernel));
  TRY(open_stream(request->word, &stream));
  for (uint64_t launched = 1; launched <= request->numbers[0]; launched++) {
    TRY(launch_kernel(kernel, stream, request->numbers[1]));
    TRY(cu.cuEventCreate(&events[launched - 1], 0));
    TRY(cu.cuEventRecord(events[launched - 1], stream));
    while (finished < launched && UNLISTED(cuEventQuery, void *)(events[finished]) == SUCCESS) finished++;
    if (launched - finished > most) most = launched - finished;
  }
  reply(most);
  return SUCCESS;
}

/* green STREAM MS: as `work`, with a green context current. Its kernels are too short to get a marker each. */
static int work_green(const struct request *request) {
  void *green, *converted, *kernel, *stream;
  TRY(UNLISTED(cuGreenCtxCreate, void **, void *, int, unsigned)(&green, NULL, 0, 1));
  TRY(UNLISTED(cuCtxFromGreenCtx, void **, void *)(&converted, green));
  TRY(cu.cuCtxSetCurrent(converted));
  TRY(load_kernel(&kernel));
  TRY(open_stream(request->word, &stream));
  for (uint64_t i = 0; i < request->numbers[0] * 4; i++) {
    TRY(launch_kernel(kernel, stream, KERNEL_MICROS / 4));
    TRY(cu.cuStreamSynchronize(stream));
  }
  TRY(cu.cuCtxSetCurrent(context));
  return UNLISTED(cuGreenCtxDestroy, void *)(green);
}

/* scatter MS: the work is always in another stream than the latest launch. */
static int scatter(const struct request *request) {
  void *kernel, *streams[STREAMS];
  TRY(load_kernel(&kernel));
  for (int i = 0; i < STREAMS; i++) TRY(open_stream("non-blocking", &streams[i]));
  for (uint64_t ms = 0; ms < request->numbers[0]; ms += 4) {
    TRY(launch_kernel(kernel, streams[ms / 4 % STREAMS], 4 * KERNEL_MICROS));
    for (uint64_t i = 1; i < 15; i++) TRY(launch_kernel(kernel, streams[(ms / 4 + i) % STREAMS], 0));
    TRY(cu.cuCtxSynchronize());
  }
  return SUCCESS;
}

/* abandon MS: destroys each stream while its kernel runs. */
static int abandon(const struct request *request) {
  void *kernel, *stream;
  TRY(load_kernel(&kernel));
  for (uint64_t ms = 0; ms < request->numbers[0]; ms += 2) {
    TRY(open_stream("non-blocking", &stream));
    TRY(launch_kernel(kernel, stream, 2 * KERNEL_MICROS));
    TRY(cu.cuStreamDestroy_v2(stream));
    TRY(cu.cuCtxSynchronize());
  }
  return SUCCESS;
}

static int start_in_stream(const struct request *request) {
  void *kernel, *stream;
  TRY(load_kernel(&kernel));
  TRY(open_stream(request->word, &stream));
  return launch_kernel(kernel, stream, request->numbers[0] * 1000);
}

/* start STREAM MS: one kernel, from a thread that ends without waiting for it. */
static int start(const struct request *request) { return on_threads(1, start_in_stream, request); }

static atomic_bool forking;

static void *keep_busy(void *kernel) {
  uint64_t address;
  cu.cuCtxSetCurrent(context);
  while (forking) {
    launch_kernel(kernel, NULL, 100);
    if (cu.cuMemAlloc_v2(&address, MIB) == SUCCESS) cu.cuMemFree_v2(address);
  }
  return NULL;
}

/* fork COUNT: forks while another thread launches and allocates. Reports how many children got the driver's refusal. */
static int fork_often(const struct request *request) {
  void *kernel;
  pthread_t thread;
  uint64_t refused = 0, address;
  TRY(load_kernel(&kernel));
  forking = true;
  if (pthread_create(&thread, NULL, keep_busy, kernel) != 0) fail("cannot start", "a thread");
  for (uint64_t i = 0; i < request->numbers[0]; i++) {
    int status;
    nap_ms(1);
    pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(launch_kernel(kernel, NULL, 1) != NOT_INITIALIZED || cu.cuMemAlloc_v2(&address, MIB) != NOT_INITIALIZED);
    }
    refused += child > 0 && waitpid(child, &status, 0) == child && status == 0;
  }
  forking = false;
  pthread_join(thread, NULL);
  reply(refused);
  return SUCCESS;
}

const struct command work_commands[] = {
    {"launch", launch},   {"work", work},       {"steps", steps}, {"flood", flood},     {"green", work_green},
    {"scatter", scatter}, {"abandon", abandon}, {"start", start}, {"fork", fork_often}, {0},
};
