/* The streams into which this process has launched, and whether they have work on the GPU.
 *
 * A poll queries a stream's markers first, and then the stream itself for its tail. Where that is not safe, every
 * launch gets a marker instead: during a capture, in a per-thread stream, and in a green context's legacy stream. */
#ifndef STREAMS_H
#define STREAMS_H

#include <stdbool.h>

#include "driver.h"
#include "queue.h"

struct tracked_stream {
  /* `stream` is 0 once it is destroyed. `thread` distinguishes per-thread streams. */
  _Atomic handle context, stream;
  const void *thread;
  /* A green context may be current to one thread only, so it is never made current here. */
  bool green, queryable, full;
  struct queue queue;
};

/* How many streams were full when they were last queried. */
extern _Atomic int full_streams;

/* By a hash of their handles, the streams whose launches can be counted without the mutex until a batch is full. */
enum { FAST_PATH_BITS = 8 };
extern struct tracked_stream *_Atomic fast_paths[1 << FAST_PATH_BITS];

static inline struct tracked_stream *_Atomic *fast_path_of(handle stream) {
  return &fast_paths[hash_of(stream, FAST_PATH_BITS)];
}

/* `counted` is the entry whose tail has the launch already, if any. */
void streams_note_with_mutex(handle stream, unsigned kind, struct tracked_stream *counted);

/* Says whether it took the slow path, as it does at least once in each batch. `stream` is never 0 here. Only the legacy
 * stream's handle means another stream in another context. */
static inline bool streams_note_launch(handle stream, unsigned kind) {
  struct tracked_stream *entry = *fast_path_of(stream);
  if (entry && (entry->stream != stream || (stream == STREAM_LEGACY && entry->context != current_context()))) entry = NULL;
  if (entry && queue_add(&entry->queue, estimate_of(kind)) < BATCH_TIME) return false;
  streams_note_with_mutex(stream, kind, entry);
  return true;
}

bool streams_capturing(handle stream);
/* Whether a launch that has waited since `waiting_since` must wait longer. */
bool streams_is_full(handle stream, int64_t waiting_since);
/* Sets whether the depth of queues is limited. At first it is. */
void streams_bound(bool bounded);
bool streams_bounded(void);

struct activity {
  bool busy;
  /* If it is busy: from when its work counts as stuck. */
  int64_t stuck_at;
  /* Since the last poll. */
  struct busy_time known;
};

/* For the pacer's thread only. The first gives the estimate of the longest queue, and asks the driver nothing. */
int64_t streams_backlog(void);
struct activity streams_poll(void);

/* Call before a context is destroyed. A stream need not belong to the context that launched on it, so all are dropped. */
void streams_forget_all(void);

/* Call these before and after a capture, and before a stream is destroyed. */
void streams_capture_begins(void);
void streams_capture_ended(void);
void streams_retire(handle stream);

#endif
