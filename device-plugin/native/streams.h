/* The streams into which this process has launched, and whether they have work on the GPU.
 *
 * A stream's markers are asked first, and then the stream itself about its tail. Where asking is not safe, every
 * launch gets a marker instead: during a capture, in a thread's own stream, and in a green context's legacy one. */
#ifndef STREAMS_H
#define STREAMS_H

#include <stdbool.h>

#include "queue.h"

/* How many streams are full, or were when they were last asked. */
extern _Atomic int full_streams;

/* `stream` is never 0 here. */
void streams_note_launch(handle stream, unsigned kind);
bool streams_capturing(handle stream);
/* Whether a launch that has waited since that time must wait on. */
bool streams_is_full(handle stream, int64_t waiting_since);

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
