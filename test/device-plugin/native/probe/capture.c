/* Commands that capture streams. */
#include <pthread.h>

#include "probe.h"

enum { KERNELS = 3 };

struct bystander {
  void *kernel, *stream;
  int result;
};

static void *launch_aside(void *argument) {
  struct bystander *it = argument;
  it->result = cu.cuCtxSetCurrent(context);
  for (int i = 0; i < KERNELS && it->result == SUCCESS; i++) it->result = launch_kernel(it->kernel, it->stream, 1000);
  return NULL;
}

/* A second stream joins the capture by an event, and never begins one itself. */
static int branch(void *kernel, void *stream, void *second) {
  void *event;
  TRY(cu.cuEventCreate(&event, 0));
  TRY(cu.cuEventRecord(event, stream));
  TRY(cu.cuStreamWaitEvent(second, event, 0));
  TRY(launch_kernel(kernel, second, 100));
  nap_ms(2);
  TRY(cu.cuEventRecord(event, second));
  return cu.cuStreamWaitEvent(stream, event, 0);
}

/* capture STREAM MODE: captures while work from before still runs in the same streams and in the legacy one, and
 * while this thread and another launch into a stream that does not capture. Replies with the number of nodes. */
static int capture(const struct request *request) {
  struct bystander other;
  void *stream, *second, *graph, *exec;
  pthread_t thread;
  uint64_t address;
  TRY(load_kernel(&other.kernel));
  TRY(open_stream(request->word, &stream));
  TRY(open_stream("non-blocking", &second));
  TRY(open_stream("non-blocking", &other.stream));
  TRY(launch_kernel(other.kernel, (void *)STREAM_LEGACY, 3000));
  TRY(launch_kernel(other.kernel, second, 3000));
  TRY(launch_kernel(other.kernel, stream, 3000));

  TRY(cu.cuStreamBeginCapture_v2(stream, (int)request->numbers[0]));
  TRY(branch(other.kernel, stream, second));
  if (pthread_create(&thread, NULL, launch_aside, &other) != 0) fail("cannot start", "a thread");
  int result = launch_kernel(other.kernel, other.stream, 1000);
  pthread_join(thread, NULL);
  TRY(result);
  TRY(other.result);
  TRY(cu.cuMemAllocAsync(&address, MIB, stream));
  for (int i = 0; i < KERNELS; i++) {
    TRY(launch_kernel(other.kernel, stream, 100));
    nap_ms(1);
  }
  TRY(cu.cuMemFreeAsync(address, stream));
  TRY(cu.cuStreamEndCapture(stream, &graph));

  size_t nodes = 0;
  TRY(cu.cuGraphGetNodes(graph, NULL, &nodes));
  reply(nodes);
  TRY(cu.cuGraphInstantiateWithFlags(&exec, graph, 0));
  TRY(cu.cuGraphUpload(exec, stream));
  TRY(cu.cuGraphLaunch(exec, stream));
  TRY(cu.cuGraphExecDestroy(exec));
  return cu.cuCtxSynchronize();
}

/* begin HOW COUNT: captures again and again behind a short kernel, by `recapture` or by an `unforeseen` function.
 * The kernel is in the legacy stream every other time. Replies with the number of nodes in all. */
static int begin_otherwise(const struct request *request) {
  void *kernel, *stream, *graph;
  size_t nodes, sum = 0;
  TRY(load_kernel(&kernel));
  TRY(open_stream("blocking", &stream));
  for (uint64_t round = 0; round < request->numbers[0]; round++) {
    for (int i = 0; i < KERNELS; i++) TRY(launch_kernel(kernel, round % 2 ? (void *)STREAM_LEGACY : stream, 50));
    TRY(cu.cuGraphCreate(&graph, 0));
    if (is(request, "unforeseen")) TRY(UNLISTED(cuStreamBeginUnforeseenCapture, void *, int)(stream, CAPTURE_GLOBAL));
    else TRY(UNLISTED(cuStreamBeginRecaptureToGraph, void *, int, void *, void *, void *)(stream, CAPTURE_GLOBAL, graph, NULL, NULL));
    for (int i = 0; i < KERNELS; i++) {
      TRY(launch_kernel(kernel, stream, 1000));
      nap_ms(1);
    }
    TRY(cu.cuStreamEndCapture(stream, &graph));
    TRY(cu.cuGraphGetNodes(graph, NULL, &nodes));
    sum += nodes;
  }
  reply(sum);
  return SUCCESS;
}

static int query_own_stream(const struct request *request) {
  void *stream;
  TRY(open_stream("non-blocking", &stream));
  return cu.cuStreamQuery(stream);
}

/* spoil HOW MODE: does what may spoil a capture, by `query`, `legacy` or `other-thread`. Replies with that call's result. */
static int spoil(const struct request *request) {
  void *stream, *graph;
  TRY(open_stream("blocking", &stream));
  TRY(cu.cuStreamBeginCapture_v2(stream, (int)request->numbers[0]));
  if (is(request, "other-thread")) reply((uint64_t)on_threads(1, query_own_stream, request));
  else reply((uint64_t)cu.cuStreamQuery(is(request, "query") ? stream : (void *)STREAM_LEGACY));
  return cu.cuStreamEndCapture(stream, &graph);
}

static int use_destroyed_stream(const struct request *request) {
  void *stream;
  TRY(open_stream("non-blocking", &stream));
  TRY(cu.cuStreamDestroy_v2(stream));
  return cu.cuStreamQuery(stream);
}

const struct command capture_commands[] = {
    {"capture", capture}, {"begin", begin_otherwise}, {"spoil", spoil}, {"use-destroyed", use_destroyed_stream}, {0},
};
