/* The unfinished work in one stream. The caller holds a lock, and is in relaxed capture mode.
 *
 * The launching thread records a timed event, a marker, behind each batch: a millisecond of estimated work. Markers
 * show how much is queued, and when the GPU finished it, even between polls. What follows the last marker is the tail. */
#ifndef QUEUE_H
#define QUEUE_H

#include <stdbool.h>

#include "cuda-api.h"
#include "estimates.h"

#define BATCH_TIME MILLISECOND
/* Launches wait while this much is queued in their stream, in two batches or more. */
#define QUEUE_TIME (20 * MILLISECOND)
enum { MARKERS = 64 };

struct marker {
  handle event;
  struct batch batch;
  /* When the batch's first launch and its last were made. */
  int64_t begun_at, recorded_at;
  /* It was recorded long after that last launch, and so does not show how long the launch took. */
  bool delayed;
};

struct queue {
  /* The tail's estimate and its first launch. These two need no lock. */
  _Atomic int64_t tail, tail_begun_at;
  /* The `delayed` of the next marker. */
  bool tail_delayed;
  /* A ring buffer. The unfinished ones are from `oldest` up to `next`; GPU times are measured from the one before them. */
  struct marker markers[MARKERS];
  unsigned oldest, next;
  int64_t queued, finished_at;
  /* After `queue_deepen`: how many batches it may hold whatever their length, and until when. */
  unsigned depth;
  int64_t deep_until;
};

/* Times at which the GPU is known to have had work, from `since` on. Those of several streams may overlap. */
struct busy_time {
  int64_t since, first, last, sum;
  /* It includes work that polls could not see, which may lie before `since`. */
  bool missed;
};

void busy_time_add_missed(struct busy_time *busy, int64_t from, int64_t to);

/* Counts a launch into the tail, and gives the tail's estimate. It needs no lock. */
static inline int64_t queue_add(struct queue *queue, int64_t estimate) {
  if (atomic_load_explicit(&queue->tail, memory_order_relaxed) == 0)
    atomic_store_explicit(&queue->tail_begun_at, clock_now(), memory_order_relaxed);
  return atomic_fetch_add(&queue->tail, estimate) + estimate;
}

/* Records a marker behind the tail, whose last launch was of `kind`. With `join`, a short batch before it is extended
 * instead. The stream must not be capturing, and its context must be current. */
void queue_mark(struct queue *queue, handle stream, unsigned kind, bool join);

/* Drops the markers that have completed, and says whether any remain. */
bool queue_advance(struct queue *queue, struct busy_time *busy);

/* Adds what the oldest marker, or else the tail, has kept the GPU busy for until `now`. */
void queue_add_unfinished(const struct queue *queue, struct busy_time *busy, int64_t now);

bool queue_is_full(const struct queue *queue, int64_t now);

/* From when the unfinished work has taken so long that it may be waiting for a launch that is being held up. */
int64_t queue_stuck_at(const struct queue *queue);
/* Makes room for such a launch. */
void queue_deepen(struct queue *queue, int64_t now);

/* Forgets all work and destroys the events, which must come before the end of their context. */
void queue_clear(struct queue *queue);

#endif
