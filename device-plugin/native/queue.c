#include "queue.h"

#include "driver.h"

#define MIN_STUCK_TIMEOUT SECOND
#define MAX_STUCK_TIMEOUT (10 * SECOND)
#define DEEP_FOR (60 * SECOND)
/* The GPU's clock is taken to be slower than ours by this part, so that a drift is one that `finish_time` corrects. */
#define DRIFT 1e-4

static unsigned length(const struct queue *queue) { return queue->next - queue->oldest; }

static void add(struct busy_time *busy, int64_t from, int64_t to) {
  if (to <= from) return;
  busy->first = busy->sum ? min_of(busy->first, from) : from;
  busy->last = max_of(busy->last, to);
  busy->sum += to - from;
}

static void note(struct busy_time *busy, int64_t from, int64_t to) { add(busy, max_of(from, busy->since), to); }

void busy_time_add_missed(struct busy_time *busy, int64_t from, int64_t to) {
  add(busy, from, to);
  busy->missed = true;
}

/* Before a batch's last launch the GPU may have been idle at times, so there the estimate counts. */
static void note_batch(const struct queue *queue, const struct marker *marker, struct busy_time *busy, int64_t until) {
  int64_t start = max_of(marker->begun_at, queue->finished_at);
  note(busy, start, min_of(start + marker->batch.estimate - marker->batch.last_estimate, marker->recorded_at));
  note(busy, max_of(marker->recorded_at, queue->finished_at), until);
}

void queue_mark(struct queue *queue, handle stream, unsigned kind, bool join) {
  int64_t begun_at = queue->tail_begun_at, tail = atomic_exchange(&queue->tail, 0);
  if (tail == 0) return;
  struct marker *newest = &queue->markers[(queue->next - 1) % MARKERS];
  join = length(queue) == MARKERS - 1 || (join && length(queue) > 0 && newest->batch.estimate < BATCH_TIME);
  struct marker *marker = join ? newest : &queue->markers[queue->next % MARKERS];
  if (!marker->event) REAL(cuEventCreate, &marker->event, 0);
  int64_t now = clock_now();
  if (!marker->event || REAL(cuEventRecord, marker->event, stream) != CUDA_SUCCESS) {
    /* The stream belongs to another context than the current one. It can still be queried. */
    queue->tail += MIN_ESTIMATE;
    return;
  }
  marker->batch = (struct batch){kind, min_of(estimate_of(kind), tail), tail + (join ? marker->batch.estimate : 0)};
  if (!join) marker->begun_at = begun_at;
  marker->recorded_at = now;
  marker->delayed = queue->tail_delayed;
  queue->queued += tail;
  queue->next += !join;
}

/* CUDA gives only the time between two events, so this counts from the previous marker. A result that is too late
 * is corrected whenever a marker is polled soon after it completed. */
static int64_t finish_time(const struct queue *queue, const struct marker *marker) {
  int64_t now = clock_now();
  float ms;
  handle before = queue->markers[(queue->oldest - 1) % MARKERS].event;
  if (!before || REAL(cuEventElapsedTime, &ms, before, marker->event) != CUDA_SUCCESS) return now;
  return clamp(queue->finished_at + (int64_t)(ms * (1 + DRIFT) * MILLISECOND), marker->recorded_at, now);
}

bool queue_advance(struct queue *queue, struct busy_time *busy) {
  for (; length(queue) > 0; queue->oldest++) {
    const struct marker *marker = &queue->markers[queue->oldest % MARKERS];
    if (REAL(cuEventQuery, marker->event) == CUDA_ERROR_NOT_READY) return true;
    int64_t finished_at = finish_time(queue, marker);
    note_batch(queue, marker, busy, finished_at);
    if (!marker->delayed)
      estimates_learn(&marker->batch, finished_at - max_of(marker->recorded_at, queue->finished_at),
                      finished_at - max_of(marker->begun_at, queue->finished_at));
    queue->finished_at = finished_at;
    queue->queued -= marker->batch.estimate;
  }
  return false;
}

void queue_add_unfinished(const struct queue *queue, struct busy_time *busy, int64_t now) {
  int64_t start = max_of(queue->tail_begun_at, queue->finished_at);
  if (length(queue) > 0) note_batch(queue, &queue->markers[queue->oldest % MARKERS], busy, now);
  else note(busy, start, min_of(start + queue->tail, now));
}

bool queue_is_full(const struct queue *queue, int64_t now) {
  unsigned depth = now < queue->deep_until ? queue->depth : 2;
  return length(queue) >= depth && (queue->queued >= QUEUE_TIME || length(queue) == MARKERS - 1);
}

int64_t queue_stuck_at(const struct queue *queue) {
  const struct marker *marker = &queue->markers[queue->oldest % MARKERS];
  if (length(queue) == 0) return max_of(queue->tail_begun_at, queue->finished_at) + MIN_STUCK_TIMEOUT;
  int64_t timeout = min_of(MIN_STUCK_TIMEOUT + 2 * marker->batch.estimate, MAX_STUCK_TIMEOUT);
  return max_of(marker->recorded_at, queue->finished_at) + timeout;
}

/* Past the ring's size the queue is never full, and further batches join the newest. */
void queue_deepen(struct queue *queue, int64_t now) {
  queue->depth = 2 * length(queue);
  queue->deep_until = now + DEEP_FOR;
}

void queue_clear(struct queue *queue) {
  for (struct marker *marker = queue->markers; marker < queue->markers + MARKERS; marker++) {
    if (marker->event) REAL(cuEventDestroy_v2, marker->event);
    marker->event = 0;
  }
  queue->oldest = queue->next;
  queue->tail = queue->queued = queue->deep_until = 0;
}
