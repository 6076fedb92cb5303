/* Repeats a step of kernels, and counts how many finish within a window of time. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "commands.h"
#include "driver.h"

enum { THREADS = 32, EVENT_WITHOUT_TIMING = 2, STREAM_DEFAULT = 0 };
/* More than the driver queues, so that waiting for a free event never stands in for a synchronisation. */
enum { EVENTS = 8192 };

enum ending { STREAM, CONTEXT, COPY, FREE, NEVER, ENDINGS };
static const char *const ENDING_NAMES[ENDINGS] = {"stream", "context", "copy", "free", "never"};

struct run {
  unsigned iterations, blocks, launches;
  enum ending ending;
  /* `tracked` puts an event behind each launch, to see progress within a step. `endless` goes on after the report. */
  unsigned graphed, tracked, endless;
  /* In seconds: the host's own work before each launch and each step, the time before the window, and its length. */
  double launch_gap, step_gap, settle, length;

  handle stream, graph;
  uint64_t launched, finished;
  /* The window opens and closes at moments when `finished` is known, so no part of a step is counted as a whole. */
  enum { SETTLING, OPEN, CLOSED } window;
  double began_at, opened_at, fastest_step, slowest_step;
  uint64_t finished_before;
};

static handle kernel, output, events[EVENTS];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void work_on_host(double seconds) {
  if (seconds > 0)
    for (double until = now() + seconds; now() < until;) continue;
}

static bool is_over(const struct run *run) { return run->window == CLOSED && !run->endless; }

static void note_progress(struct run *run) {
  double time = now();
  if (run->window == SETTLING && time - run->began_at >= run->settle) {
    run->window = OPEN;
    run->opened_at = time;
    run->finished_before = run->finished;
  } else if (run->window == OPEN && time - run->opened_at >= run->length) {
    run->window = CLOSED;
    printf("{\"kernels\": %llu, \"seconds\": %.9f, \"fastestStepMs\": %.6f, \"slowestStepMs\": %.6f}\n",
           (unsigned long long)(run->finished - run->finished_before), time - run->opened_at,
           run->fastest_step * 1e3, run->slowest_step * 1e3);
  }
}

static void note_step(struct run *run, double seconds) {
  if (run->window != OPEN) return;
  if (run->fastest_step == 0 || seconds < run->fastest_step) run->fastest_step = seconds;
  if (seconds > run->slowest_step) run->slowest_step = seconds;
}

/* Counts the kernels that have finished, after waiting for one if `wait` is set. */
static void collect(struct run *run, bool wait) {
  if (wait) MUST(cuEventSynchronize, events[run->finished % EVENTS]);
  for (; run->finished < run->launched; run->finished++) {
    int result = CALL(cuEventQuery, events[run->finished % EVENTS]);
    if (result == NOT_READY) break;
    check("cuEventQuery", result);
  }
}

static void track(struct run *run) {
  collect(run, run->launched - run->finished == EVENTS);
  handle *event = &events[run->launched++ % EVENTS];
  if (!*event) MUST(cuEventCreate, event, EVENT_WITHOUT_TIMING);
  MUST(cuEventRecord, *event, run->stream);
}

static void launch_kernels(struct run *run) {
  void *parameters[] = {&output, &run->iterations};
  for (unsigned i = 0; i < run->launches && !is_over(run); i++) {
    work_on_host(run->launch_gap);
    MUST(cuLaunchKernel, kernel, run->blocks, 1, 1, THREADS, 1, 1, 0, run->stream, parameters, NULL);
    if (!run->tracked) continue;
    track(run);
    if (run->ending != NEVER) note_progress(run);
  }
}

static void step(struct run *run) {
  float copied[THREADS];
  handle temporary = 0;
  work_on_host(run->step_gap);
  if (run->ending == FREE) MUST(cuMemAlloc, &temporary, 4 * MIB);
  if (run->graph) MUST(cuGraphLaunch, run->graph, run->stream);
  else launch_kernels(run);
  if (run->ending == NEVER) return;

  for (; run->tracked && run->finished < run->launched; note_progress(run)) {
    if (is_over(run)) return;
    collect(run, true);
  }
  if (run->ending == COPY) MUST(cuMemcpyDtoH, copied, output, sizeof copied);
  if (run->ending == FREE) MUST(cuMemFree, temporary);
  if (run->ending == CONTEXT) MUST(cuCtxSynchronize, );
  /* After a copy or a free this returns at once, unless the driver has not waited in them. */
  else MUST(cuStreamSynchronize, run->stream);
  if (!run->tracked) run->finished += run->launches;
}

static struct run parse(const char *arguments) {
  struct run run = {0};
  char ending[16];
  int fields = sscanf(arguments, "%u %u %u %15s %u %u %u %lf %lf %lf %lf", &run.iterations, &run.blocks,
                      &run.launches, ending, &run.graphed, &run.tracked, &run.endless, &run.launch_gap,
                      &run.step_gap, &run.settle, &run.length);
  while (fields == 11 && run.ending < ENDINGS && strcmp(ENDING_NAMES[run.ending], ending) != 0) run.ending++;
  if (fields != 11 || run.ending == ENDINGS || (run.tracked ? run.graphed : run.ending == NEVER))
    fail("cannot run%s", arguments);
  return run;
}

static void prepare(struct run *run) {
  handle module, captured;
  if (!kernel) {
    MUST(cuModuleLoadData, &module, PTX);
    MUST(cuModuleGetFunction, &kernel, module, "chain");
    MUST(cuMemAlloc, &output, THREADS * sizeof(float));
  }
  /* A copy to pageable memory waits for the default stream, and not for a non-blocking one. */
  run->stream = run->ending == COPY ? STREAM_DEFAULT : own_stream;
  if (!run->graphed) return;
  struct run capture = *run;
  capture.stream = own_stream;
  MUST(cuStreamBeginCapture, own_stream, CAPTURE_GLOBAL);
  launch_kernels(&capture);
  MUST(cuStreamEndCapture, own_stream, &captured);
  MUST(cuGraphInstantiateWithFlags, &run->graph, captured, 0);
  MUST(cuGraphDestroy, captured);
}

/* `run ITERATIONS BLOCKS LAUNCHES ENDING GRAPHED TRACKED ENDLESS LAUNCH-GAP STEP-GAP SETTLE LENGTH` */
void run_steps(const char *arguments) {
  struct run run = parse(arguments);
  prepare(&run);
  run.began_at = now();
  for (note_progress(&run); !is_over(&run); note_progress(&run)) {
    double start = now();
    step(&run);
    note_step(&run, now() - start);
  }
  MUST(cuStreamSynchronize, run.stream);
  if (run.graph) MUST(cuGraphExecDestroy, run.graph);
}
