/* Streams. The legacy stream and those that block on it share lane 0, which keeps them in order. */
#include "driver.h"

enum { LONGEST_DOZE_NS = 20000000 };

int find_stream(void *handle, bool per_thread, struct stream **stream) {
  uintptr_t special = handle ? (uintptr_t)handle : per_thread ? STREAM_PER_THREAD : STREAM_LEGACY;
  if (special > STREAM_PER_THREAD) {
    *stream = alive(handle, STREAM);
    return SUCCESS;
  }
  struct context *context;
  TRY(current_context(&context));
  *stream = context->legacy;
  if (special == STREAM_LEGACY) return SUCCESS;
  EACH(struct stream, each, STREAM) {
    *stream = each;
    if (each->object.owner == context && each->thread == this_thread()) return SUCCESS;
  }
  *stream = create(STREAM, sizeof **stream, context);
  (*stream)->blocking = true;
  (*stream)->thread = this_thread();
  return SUCCESS;
}

int use_stream(void *handle, bool per_thread, struct stream **out) {
  TRY(find_stream(handle, per_thread, out));
  struct stream *stream = *out;
  int result = stream->capture && stream->capture->invalidated ? CAPTURE_INVALIDATED : SUCCESS;
  if (stream != stream->object.owner->legacy) return result;
  EACH(struct stream, each, STREAM)
    if (blocks_legacy(each, stream->object.owner)) result = invalidate(each->capture, CAPTURE_IMPLICIT);
  stream->tail.position = stream->object.owner->queued[0];
  return result;
}

/* The least time in which the GPU can reach the mark. */
int64_t time_to(struct context *context, struct mark mark) {
  if (context->client < 0 || mark.position > context->queued[mark.lane]) return 0;
  int64_t delay = 0, *reached = &context->reached[mark.lane];
  if (*reached < mark.position) *reached = timeline_position(&context->device->timeline, context->client, mark.lane, &delay);
  return *reached < mark.position ? mark.position - *reached + delay : 0;
}

static void wait_by(void (*sleep)(int64_t), struct context *context, struct mark mark) {
  for (int64_t ns; (ns = time_to(alive(context, CONTEXT), mark)) > 0;) sleep(ns < LONGEST_DOZE_NS ? ns : LONGEST_DOZE_NS);
}

void wait_for(struct context *context, struct mark mark) { wait_by(doze, context, mark); }

void wait_locked(struct context *context, struct mark mark) { wait_by(doze_locked, context, mark); }

void drain(struct context *context) {
  for (unsigned lane = 0; lane < LANES; lane++)
    if (context->queued[lane]) wait_locked(context, (struct mark){lane, context->queued[lane]});
}

/* As on a real driver, a launch waits while the queue is full. */
void submit(struct stream *stream, int64_t ns) {
  struct context *context = stream->object.owner;
  struct mark *slot = &context->recent[context->launches++ % QUEUE_DEPTH];
  wait_locked(context, *slot);
  unsigned lane = stream->tail.lane;
  context->queued[lane] = timeline_submit(&context->device->timeline, context->client, lane, ns);
  *slot = stream->tail = (struct mark){lane, context->queued[lane]};
}

static int create_stream(void **out, unsigned flags) {
  struct context *context;
  TRY(current_context(&context));
  struct stream *stream = *out = create(STREAM, sizeof *stream, context);
  stream->blocking = !(flags & STREAM_NON_BLOCKING);
  if (!stream->blocking) stream->tail.lane = 1 + context->lanes_given++ % (LANES - 1);
  return SUCCESS;
}

/* Its work runs on. */
static int destroy(void *handle) {
  if ((uintptr_t)handle <= STREAM_PER_THREAD) return INVALID_HANDLE;
  end(alive(handle, STREAM));
  return SUCCESS;
}

static int observe(void *handle, bool per_thread, bool wait) {
  struct stream *stream;
  TRY(use_stream(handle, per_thread, &stream));
  if (stream->capture) return invalidate(stream->capture, CAPTURE_UNSUPPORTED);
  TRY(check_unsafe_call());
  if (!wait) return time_to(stream->object.owner, stream->tail) > 0 ? NOT_READY : SUCCESS;
  wait_for(stream->object.owner, stream->tail);
  pools_see_synchronization();
  return SUCCESS;
}

static int get_context(void *handle, bool per_thread, void **context) {
  struct stream *stream;
  TRY(find_stream(handle, per_thread, &stream));
  *context = stream->object.owner;
  return SUCCESS;
}

static int get_green(void *handle, void **green) {
  struct stream *stream;
  TRY(find_stream(handle, false, &stream));
  *green = stream->object.owner->green ? stream->object.owner : NULL;
  return SUCCESS;
}

API(cuStreamCreate, (void **stream, unsigned flags), create_stream(stream, flags))
API(cuStreamCreateWithPriority, (void **stream, unsigned flags, int priority), create_stream(stream, flags))
API(cuStreamDestroy, (void *stream), destroy(stream))
API(cuStreamDestroy_v2, (void *stream), destroy(stream))
STREAM_API(cuStreamQuery, (void *stream), observe(stream, per_thread, false))
STREAM_API(cuStreamSynchronize, (void *stream), observe(stream, per_thread, true))
STREAM_API(cuStreamGetCtx, (void *stream, void **context), get_context(stream, per_thread, context))
API(cuStreamGetGreenCtx, (void *stream, void **green), get_green(stream, green))
