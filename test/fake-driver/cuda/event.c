/* Events, which mark a place in a stream or in a capture. */
#include "driver.h"

enum { WITHOUT_TIMING = 2 };

struct event {
  struct object object;
  struct mark mark;
  struct graph *capture;
  bool timed, recorded;
  uint64_t stamp;
};

static int create_event(void **out, unsigned flags) {
  struct context *context;
  TRY(current_context(&context));
  struct event *event = *out = create(EVENT, sizeof *event, context);
  event->timed = !(flags & WITHOUT_TIMING);
  return SUCCESS;
}

static int destroy(void *event) {
  end(alive(event, EVENT));
  return SUCCESS;
}

static int record(struct event *event, void *handle, bool per_thread) {
  struct stream *stream;
  TRY(use_stream(handle, per_thread, &stream));
  if (event->object.owner != stream->object.owner) return INVALID_HANDLE;
  struct context *context = stream->object.owner;
  event->recorded = true;
  event->mark = (struct mark){stream->tail.lane, context->queued[stream->tail.lane]};
  event->stamp = timeline_stamp(&context->device->timeline, context->client, event->mark.lane);
  event->capture = stream->capture;
  return SUCCESS;
}

static int observe(struct event *event, bool wait) {
  if (event->capture) return invalidate(event->capture, CAPTURED_EVENT);
  TRY(check_unsafe_call());
  if (!wait) return time_to(event->object.owner, event->mark) > 0 ? NOT_READY : SUCCESS;
  wait_for(event->object.owner, event->mark);
  pools_see_synchronization();
  return SUCCESS;
}

static int time_of(const struct event *event, int64_t *time) {
  struct context *context = event->object.owner;
  if (event->capture) return CAPTURED_EVENT;
  if (!event->timed || !event->recorded) return INVALID_HANDLE;
  if (time_to(context, event->mark) > 0) return NOT_READY;
  *time = timeline_stamped(&context->device->timeline, context->client, event->mark.lane, event->stamp);
  return SUCCESS;
}

static int get_elapsed(float *ms, const struct event *start, const struct event *end) {
  int64_t from, to;
  TRY(time_of(start, &from));
  TRY(time_of(end, &to));
  *ms = (float)(to - from) / 1e6f;
  return SUCCESS;
}

/* Lanes cannot wait for each other, so the caller waits in the stream's place. */
static int wait_in_stream(void *handle, bool per_thread, struct event *event) {
  struct stream *stream;
  TRY(use_stream(handle, per_thread, &stream));
  if (stream->capture) return stream->capture == event->capture ? SUCCESS : invalidate(stream->capture, CAPTURE_ISOLATION);
  if (!event->capture) wait_for(event->object.owner, event->mark);
  else if (event->capture->origin) stream->capture = event->capture;
  else return CAPTURED_EVENT;
  return SUCCESS;
}

API(cuEventCreate, (void **event, unsigned flags), create_event(event, flags))
API(cuEventDestroy, (void *event), destroy(event))
API(cuEventDestroy_v2, (void *event), destroy(event))
API(cuEventQuery, (void *event), observe(alive(event, EVENT), false))
API(cuEventSynchronize, (void *event), observe(alive(event, EVENT), true))
API(cuEventElapsedTime, (float *ms, void *start, void *end), get_elapsed(ms, alive(start, EVENT), alive(end, EVENT)))
STREAM_API(cuEventRecord, (void *event, void *stream), record(alive(event, EVENT), stream, per_thread))
STREAM_API(cuStreamWaitEvent, (void *stream, void *event, unsigned flags), wait_in_stream(stream, per_thread, alive(event, EVENT)))
