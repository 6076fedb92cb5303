/* Stream capture, and what it forbids. */
#include "driver.h"

enum { STATUS_NONE, STATUS_ACTIVE, STATUS_INVALIDATED };

static _Thread_local int thread_mode = CAPTURE_GLOBAL;

int invalidate(struct graph *capture, int error) {
  capture->invalidated = true;
  return error;
}

int check_unsafe_call(void) {
  int result = SUCCESS;
  if (thread_mode == CAPTURE_RELAXED) return result;
  EACH(struct stream, stream, STREAM) {
    struct graph *capture = stream->capture;
    if (!capture) continue;
    bool own = capture->thread == this_thread() && capture->mode != CAPTURE_RELAXED;
    if (own || (thread_mode == CAPTURE_GLOBAL && capture->mode == CAPTURE_GLOBAL))
      result = invalidate(capture, CAPTURE_UNSUPPORTED);
  }
  return result;
}

bool blocks_legacy(const struct stream *stream, const struct context *context) {
  return stream->capture && stream->blocking && stream->object.owner == context;
}

static int begin(void *handle, bool per_thread, void *graph, int mode) {
  struct stream *stream;
  TRY(find_stream(handle, per_thread, &stream));
  if (stream == stream->object.owner->legacy) return CAPTURE_UNSUPPORTED;
  if (stream->capture) return ILLEGAL_STATE;
  struct graph *capture = stream->capture = graph ? alive(graph, GRAPH) : create(GRAPH, sizeof *capture, NULL);
  capture->origin = stream;
  capture->thread = this_thread();
  capture->mode = mode;
  return SUCCESS;
}

static int finish(void *handle, bool per_thread, void **graph) {
  struct stream *stream;
  TRY(find_stream(handle, per_thread, &stream));
  struct graph *capture = stream->capture;
  if (!capture) return ILLEGAL_STATE;
  if (capture->origin != stream) return invalidate(capture, CAPTURE_UNMATCHED);
  if (capture->mode != CAPTURE_RELAXED && capture->thread != this_thread()) return CAPTURE_WRONG_THREAD;
  EACH(struct stream, each, STREAM)
    if (each->capture == capture) each->capture = NULL;
  capture->origin = NULL;
  *graph = capture->invalidated ? NULL : capture;
  return capture->invalidated ? CAPTURE_INVALIDATED : SUCCESS;
}

/* Asking about the legacy stream while a blocking one captures fails, but invalidates nothing. */
static int get_status(void *handle, bool per_thread, int *status) {
  struct stream *stream;
  TRY(find_stream(handle, per_thread, &stream));
  if (stream == stream->object.owner->legacy)
    EACH(struct stream, each, STREAM)
      if (blocks_legacy(each, stream->object.owner)) return CAPTURE_IMPLICIT;
  *status = !stream->capture ? STATUS_NONE : stream->capture->invalidated ? STATUS_INVALIDATED : STATUS_ACTIVE;
  return SUCCESS;
}

static int exchange_mode(int *mode) {
  int previous = thread_mode;
  if (*mode < CAPTURE_GLOBAL || *mode > CAPTURE_RELAXED) return INVALID_VALUE;
  thread_mode = *mode;
  *mode = previous;
  return SUCCESS;
}

STREAM_API(cuStreamBeginCapture, (void *stream), begin(stream, per_thread, NULL, CAPTURE_GLOBAL))
STREAM_API(cuStreamBeginCapture_v2, (void *stream, int mode), begin(stream, per_thread, NULL, mode))
STREAM_API(cuStreamBeginCaptureToGraph, (void *stream, void *graph, void *after, void *edges, size_t count, int mode),
           begin(stream, per_thread, graph, mode))
STREAM_API(cuStreamBeginRecaptureToGraph, (void *stream, int mode, void *graph, void *callback, void *data),
           begin(stream, per_thread, graph, mode))
/* No real driver has this one. It stands for a way to begin that the stand-in has not heard of. */
STREAM_API(cuStreamBeginUnforeseenCapture, (void *stream, int mode), begin(stream, per_thread, NULL, mode))
STREAM_API(cuStreamEndCapture, (void *stream, void **graph), finish(stream, per_thread, graph))
STREAM_API(cuStreamIsCapturing, (void *stream, int *status), get_status(stream, per_thread, status))
API(cuThreadExchangeStreamCaptureMode, (int *mode), exchange_mode(mode))
