/* The streams into which this process has launched, and whether they have work on the GPU.
 *
 * A stream's markers are asked first, and then the stream itself about its tail. Where asking is not safe, every
 * launch gets a marker instead: during a capture, in a thread's own stream, and in a green context's legacy one. */
#ifndef STREAMS_H
#define STREAMS_H

#include <stdbool.h>

#include "driver.h"
#include "queue.h"

struct watched {
  /* `stream` is 0 once it is destroyed. `thread` tells threads' own streams apart. */
  _Atomic handle context, stream;
  const void *thread;
  /* A green context may be current to one thread only, so it is never made current here. */
  bool green, askable, full;
  struct queue queue;
};

/* How many streams are full, or were when they were last asked. */
extern _Atomic int full_streams;

/* The streams whose launches need only be counted until a batch is full, by a hash of their handles. */
enum { SHORTCUT_BITS = 8 };
extern struct watched *_Atomic shortcuts[1 << SHORTCUT_BITS];

static inline struct watched *_Atomic *shortcut_to(handle stream) { return &shortcuts[hash_of(stream, SHORTCUT_BITS)]; }

/* `counted` is the entry whose tail has the launch already, if any. */
void streams_note_with_mutex(handle stream, unsigned kind, struct watched *counted);

/* Says whether it took the slow path, as it does at least once in each batch. `stream` is never 0 here. Only the legacy
 * stream's handle means another stream in another context. */
static inline bool streams_note_launch(handle stream, unsigned kind) {
  struct watched *entry = *shortcut_to(stream);
  if (entry && (entry->stream != stream || (stream == STREAM_LEGACY && entry->context != current_context()))) entry = NULL;
  if (entry && queue_add(&entry->queue, estimate_of(kind)) < BATCH_TIME) return false;
  streams_note_with_mutex(stream, kind, entry);
  return true;
}

bool streams_capturing(handle stream);
/* Whether a launch that has waited since that time must wait on. */
bool streams_is_full(handle stream, int64_t waiting_since);
/* Says whether streams can be full. At first they can. */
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

/* Goes before the end of a context. A stream need not belong to the context that launched on it, so all go. */
void streams_forget_all(void);

/* These go around a capture, and before the end of a stream. */
void streams_capture_begins(void);
void streams_capture_ended(void);
void streams_retire(handle stream);

#endif
