#include "streams.h"

#include <pthread.h>

/* After a tail has taken much longer than its estimate, this many launches are timed one by one. */
enum { MAX_STREAMS = 256, LAUNCHES_TO_TIME = 1024 };
#define NEGLIGIBLE_WAIT (200 * MICROSECOND)

static struct tracked_stream table[MAX_STREAMS];
static int table_size;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* The open captures that began through a wrapper. */
static int captures;
/* A capture has begun through a function that is not wrapped, so another may begin at any moment. */
static bool unwrapped_captures;
static _Atomic bool unbounded;
static int launches_to_time;
static struct busy_time known;
_Atomic int full_streams;
struct tracked_stream *_Atomic fast_paths[1 << FAST_PATH_BITS];

static void reset_fast_paths(void) {
  for (int i = 0; i < 1 << FAST_PATH_BITS; i++)
    if (fast_paths[i]) fast_paths[i] = NULL;
}

/* For the application's threads, whose calls could otherwise break a capture. Gives the mode for `leave`. */
static int enter(void) {
  pthread_mutex_lock(&mutex);
  return relax_capture_mode();
}

static void leave(int mode) {
  restore_capture_mode(mode);
  pthread_mutex_unlock(&mutex);
}

static bool may_query(const struct tracked_stream *entry) {
  return entry->queryable && captures == 0 && !unwrapped_captures;
}

/* This is the only check for the first capture that begins through a function that is not wrapped. */
static bool is_working(const struct tracked_stream *entry) {
  return entry->stream && may_query(entry) && !streams_capturing(entry->stream) &&
         REAL(cuStreamQuery, entry->stream) == CUDA_ERROR_NOT_READY;
}

static bool has_work(const struct tracked_stream *entry) {
  return entry->queue.tail > 0 || entry->queue.oldest != entry->queue.next;
}

static void set_full(struct tracked_stream *entry, bool full) {
  if (full != entry->full) full_streams += full ? 1 : -1;
  entry->full = full;
}

/* Says whether a marker is unfinished. */
static bool advance(struct tracked_stream *entry) {
  bool unfinished = queue_advance(&entry->queue, &known);
  set_full(entry, !unbounded && queue_is_full(&entry->queue, clock_now()));
  return unfinished;
}

static void clear(struct tracked_stream *entry) {
  queue_clear(&entry->queue);
  set_full(entry, false);
  entry->stream = 0;
}

static const void *thread_of(handle stream) {
  static _Thread_local char own;
  return stream == STREAM_PER_THREAD ? &own : NULL;
}

static struct tracked_stream *find(handle context, handle stream) {
  for (struct tracked_stream *entry = table; entry < table + table_size; entry++)
    if (entry->context == context && entry->stream == stream && entry->thread == thread_of(stream)) return entry;
  return NULL;
}

/* Using the legacy stream can break a capture. During one, the stream of the launch is queried instead. */
static bool is_green_current(handle stream) {
  handle green = 0;
  REAL(cuStreamGetGreenCtx, captures == 0 && !unwrapped_captures ? STREAM_LEGACY : stream, &green);
  return green;
}

/* NULL if the table is full of busy streams, which then keep the process busy anyway. */
static struct tracked_stream *find_or_add(handle context, handle stream) {
  struct tracked_stream *spare = find(context, stream);
  if (spare) return spare;
  for (struct tracked_stream *entry = table; entry < table + table_size; entry++)
    if (!has_work(entry) && (entry->stream == 0 || table_size == MAX_STREAMS)) spare = entry;
  if (!spare && table_size == MAX_STREAMS) return NULL;
  if (!spare) spare = &table[table_size++];
  if (spare->stream) reset_fast_paths();
  if (spare->context != context) clear(spare);
  spare->context = context;
  spare->stream = stream;
  spare->thread = thread_of(stream);
  spare->green = is_green_current(stream);
  /* A legacy stream can be queried only with its context current. */
  spare->queryable = stream != STREAM_PER_THREAD && !(stream == STREAM_LEGACY && spare->green);
  return spare;
}

/* Locks the mutex. Gives the time at which it began to wait, or 0 if the wait was negligible. */
static int64_t lock_timed(void) {
  if (pthread_mutex_trylock(&mutex) == 0) return 0;
  int64_t blocked_at = clock_now();
  pthread_mutex_lock(&mutex);
  return clock_now() > blocked_at + NEGLIGIBLE_WAIT ? blocked_at : 0;
}

/* A launch has run since `launched_at` while its thread waited for the mutex, so neither a poll nor a marker saw it. */
static void add_missed_work(const struct tracked_stream *entry, unsigned kind, int64_t launched_at) {
  int mode = relax_capture_mode();
  int64_t now = clock_now();
  busy_time_add_missed(&known, launched_at, is_working(entry) ? now : min_of(launched_at + estimate_of(kind), now));
  restore_capture_mode(mode);
}

void streams_note_with_mutex(handle stream, unsigned kind, struct tracked_stream *counted) {
  if (streams_capturing(stream)) return;
  handle context = counted ? counted->context : current_context();
  int64_t blocked_at = lock_timed();
  struct tracked_stream *entry = find_or_add(context, stream);
  if (entry) {
    if (blocked_at && entry != counted) add_missed_work(entry, kind, blocked_at);
    entry->queue.tail_delayed = blocked_at;
    int64_t tail = entry == counted ? entry->queue.tail : queue_add(&entry->queue, estimate_of(kind));
    bool timing = launches_to_time > 0, marks_each = timing || !may_query(entry);
    launches_to_time -= timing;
    if (marks_each || tail >= BATCH_TIME) {
      int mode = relax_capture_mode();
      unsigned next = entry->queue.next;
      queue_mark(&entry->queue, stream, kind, marks_each && !timing);
      if (entry->queue.next != next || (entry->queue.queued >= QUEUE_TIME && !unbounded)) advance(entry);
      restore_capture_mode(mode);
    }
    *fast_path_of(stream) = marks_each ? NULL : entry;
  }
  pthread_mutex_unlock(&mutex);
}

/* The legacy stream answers with an error while a stream that it would wait for is capturing. */
bool streams_capturing(handle stream) {
  int status = 0;
  return REAL(cuStreamIsCapturing, stream, &status) != CUDA_SUCCESS || status != 0;
}

bool streams_is_full(handle stream, int64_t waiting_since) {
  handle context = current_context();
  int mode = enter();
  struct tracked_stream *entry = find(context, stream);
  if (entry && entry->full && advance(entry)) {
    int64_t now = clock_now();
    if (now > max_of(queue_stuck_at(&entry->queue), waiting_since + SECOND)) {
      queue_deepen(&entry->queue, now);
      set_full(entry, false);
    }
  }
  bool full = entry && entry->full;
  leave(mode);
  return full;
}

void streams_bound(bool bounded) { unbounded = !bounded; }

bool streams_bounded(void) { return !unbounded; }

int64_t streams_backlog(void) {
  int64_t longest = 0;
  pthread_mutex_lock(&mutex);
  for (struct tracked_stream *entry = table; entry < table + table_size; entry++)
    longest = max_of(longest, entry->queue.queued + entry->queue.tail);
  pthread_mutex_unlock(&mutex);
  return longest;
}

/* Says whether the tail is unfinished. */
static bool poll_tail(struct tracked_stream *entry, int64_t queried_at) {
  struct queue *queue = &entry->queue;
  int64_t tail = queue->tail;
  if (tail == 0) return false;
  int64_t due_at = max_of(queue->tail_begun_at, queue->finished_at) + tail;
  bool working = is_working(entry);
  int64_t now = clock_now();
  queue_add_unfinished(queue, &known, now);
  /* The query waited for the driver's lock, perhaps while work ran that only markers would have shown. */
  if (now > max_of(queried_at, due_at) + BATCH_TIME) {
    launches_to_time = LAUNCHES_TO_TIME;
    reset_fast_paths();
  }
  /* If this fails, a launch has come meanwhile. */
  if (!working) atomic_compare_exchange_strong(&queue->tail, &tail, 0);
  return working;
}

struct activity streams_poll(void) {
  struct activity activity = {.stuck_at = INT64_MAX};
  int64_t queried_at = clock_now();
  pthread_mutex_lock(&mutex);
  for (struct tracked_stream *entry = table; entry < table + table_size; entry++) {
    if (!has_work(entry)) continue;
    if (!entry->green) REAL(cuCtxSetCurrent, entry->context);
    bool marked = advance(entry), busy = marked || poll_tail(entry, queried_at);
    if (marked) queue_add_unfinished(&entry->queue, &known, clock_now());
    if (!entry->green) REAL(cuCtxSetCurrent, 0);
    if (!busy) continue;
    activity.busy = true;
    activity.stuck_at = min_of(activity.stuck_at, queue_stuck_at(&entry->queue));
  }
  activity.known = known;
  known = (struct busy_time){.since = clock_now()};
  pthread_mutex_unlock(&mutex);
  return activity;
}

void streams_forget_all(void) {
  int mode = enter();
  reset_fast_paths();
  while (table_size > 0) clear(&table[--table_size]);
  leave(mode);
}

/* Records a marker behind a stream that soon must not be queried. */
static void mark_tail(struct tracked_stream *entry) {
  if (entry->queue.tail == 0 || !entry->stream || !entry->queryable) return;
  handle own = current_context();
  bool switches = own != entry->context && !entry->green;
  if (switches) REAL(cuCtxSetCurrent, entry->context);
  if (!streams_capturing(entry->stream)) queue_mark(&entry->queue, entry->stream, NO_KIND, true);
  if (switches) REAL(cuCtxSetCurrent, own);
}

void streams_capture_begins(void) {
  int mode = enter();
  reset_fast_paths();
  for (int i = 0; captures == 0 && i < table_size; i++) mark_tail(&table[i]);
  captures++;
  leave(mode);
}

/* A capture that began through a function that is not wrapped ends here too. */
void streams_capture_ended(void) {
  pthread_mutex_lock(&mutex);
  if (captures > 0) captures--;
  else unwrapped_captures = true;
  reset_fast_paths();
  pthread_mutex_unlock(&mutex);
}

/* A destroyed stream's work runs on, so a marker tracks it. */
void streams_retire(handle stream) {
  int mode = enter();
  for (struct tracked_stream *entry = table; entry < table + table_size; entry++) {
    if (entry->stream != stream) continue;
    reset_fast_paths();
    mark_tail(entry);
    entry->stream = 0;
  }
  leave(mode);
}
