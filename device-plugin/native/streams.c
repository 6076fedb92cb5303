#include "streams.h"

#include <pthread.h>

/* After a tail has taken much longer than its estimate, this many launches are timed one by one. */
enum { MAX_STREAMS = 256, LAUNCHES_TO_TIME = 1024 };
#define NEGLIGIBLE_WAIT (200 * MICROSECOND)

static struct watched table[MAX_STREAMS];
static int table_size;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* Those that began through a wrapper. */
static int captures;
/* One has begun some other way, so the next may begin at any moment. */
static bool unforeseen_captures;
static _Atomic bool unbounded;
static int launches_to_time;
static struct busy_time known;
_Atomic int full_streams;
struct watched *_Atomic shortcuts[1 << SHORTCUT_BITS];

static void close_shortcuts(void) {
  for (int i = 0; i < 1 << SHORTCUT_BITS; i++)
    if (shortcuts[i]) shortcuts[i] = NULL;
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

static bool may_ask(const struct watched *entry) { return entry->askable && captures == 0 && !unforeseen_captures; }

/* The first capture that begins past the wrappers is noticed only here. */
static bool is_working(const struct watched *entry) {
  return entry->stream && may_ask(entry) && !streams_capturing(entry->stream) &&
         REAL(cuStreamQuery, entry->stream) == CUDA_ERROR_NOT_READY;
}

static bool has_work(const struct watched *entry) { return entry->queue.tail > 0 || entry->queue.oldest != entry->queue.next; }

static void set_full(struct watched *entry, bool full) {
  if (full != entry->full) full_streams += full ? 1 : -1;
  entry->full = full;
}

/* Says whether a marker is unfinished. */
static bool advance(struct watched *entry) {
  bool unfinished = queue_advance(&entry->queue, &known);
  set_full(entry, !unbounded && queue_is_full(&entry->queue, clock_now()));
  return unfinished;
}

static void clear(struct watched *entry) {
  queue_clear(&entry->queue);
  set_full(entry, false);
  entry->stream = 0;
}

static const void *thread_of(handle stream) {
  static _Thread_local char own;
  return stream == STREAM_PER_THREAD ? &own : NULL;
}

static struct watched *find(handle context, handle stream) {
  for (struct watched *entry = table; entry < table + table_size; entry++)
    if (entry->context == context && entry->stream == stream && entry->thread == thread_of(stream)) return entry;
  return NULL;
}

/* Naming the legacy stream can break a capture. During one, the stream that was just launched on tells instead. */
static bool is_green_current(handle stream) {
  handle green = 0;
  REAL(cuStreamGetGreenCtx, captures == 0 && !unforeseen_captures ? STREAM_LEGACY : stream, &green);
  return green;
}

/* NULL if the table is full of busy streams, which then keep the process busy anyway. */
static struct watched *find_or_add(handle context, handle stream) {
  struct watched *spare = find(context, stream);
  if (spare) return spare;
  for (struct watched *entry = table; entry < table + table_size; entry++)
    if (!has_work(entry) && (entry->stream == 0 || table_size == MAX_STREAMS)) spare = entry;
  if (!spare && table_size == MAX_STREAMS) return NULL;
  if (!spare) spare = &table[table_size++];
  if (spare->stream) close_shortcuts();
  if (spare->context != context) clear(spare);
  spare->context = context;
  spare->stream = stream;
  spare->thread = thread_of(stream);
  spare->green = is_green_current(stream);
  /* A legacy stream can be asked only with its context current. */
  spare->askable = stream != STREAM_PER_THREAD && !(stream == STREAM_LEGACY && spare->green);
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
static void add_missed_work(const struct watched *entry, unsigned kind, int64_t launched_at) {
  int mode = relax_capture_mode();
  int64_t now = clock_now();
  busy_time_add_missed(&known, launched_at, is_working(entry) ? now : least(launched_at + estimate_of(kind), now));
  restore_capture_mode(mode);
}

void streams_note_with_mutex(handle stream, unsigned kind, struct watched *counted) {
  if (streams_capturing(stream)) return;
  handle context = counted ? counted->context : current_context();
  int64_t blocked_at = lock_timed();
  struct watched *entry = find_or_add(context, stream);
  if (entry) {
    if (blocked_at && entry != counted) add_missed_work(entry, kind, blocked_at);
    entry->queue.tail_delayed = blocked_at;
    int64_t tail = entry == counted ? entry->queue.tail : queue_add(&entry->queue, estimate_of(kind));
    bool timing = launches_to_time > 0, marks_each = timing || !may_ask(entry);
    launches_to_time -= timing;
    if (marks_each || tail >= BATCH_TIME) {
      int mode = relax_capture_mode();
      unsigned next = entry->queue.next;
      queue_mark(&entry->queue, stream, kind, marks_each && !timing);
      if (entry->queue.next != next || (entry->queue.queued >= QUEUE_TIME && !unbounded)) advance(entry);
      restore_capture_mode(mode);
    }
    *shortcut_to(stream) = marks_each ? NULL : entry;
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
  struct watched *entry = find(context, stream);
  if (entry && entry->full && advance(entry)) {
    int64_t now = clock_now();
    if (now > most(queue_stuck_at(&entry->queue), waiting_since + SECOND)) {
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
  for (struct watched *entry = table; entry < table + table_size; entry++)
    longest = most(longest, entry->queue.queued + entry->queue.tail);
  pthread_mutex_unlock(&mutex);
  return longest;
}

/* Says whether the tail is unfinished. */
static bool poll_tail(struct watched *entry, int64_t asked_at) {
  struct queue *queue = &entry->queue;
  int64_t tail = queue->tail;
  if (tail == 0) return false;
  int64_t due_at = most(queue->tail_begun_at, queue->finished_at) + tail;
  bool working = is_working(entry);
  int64_t now = clock_now();
  queue_add_unfinished(queue, &known, now);
  /* The answer waited for the driver's lock, perhaps while work ran that only markers would have shown. */
  if (now > most(asked_at, due_at) + BATCH_TIME) {
    launches_to_time = LAUNCHES_TO_TIME;
    close_shortcuts();
  }
  /* If this fails, a launch has come meanwhile. */
  if (!working) atomic_compare_exchange_strong(&queue->tail, &tail, 0);
  return working;
}

struct activity streams_poll(void) {
  struct activity activity = {.stuck_at = INT64_MAX};
  int64_t asked_at = clock_now();
  pthread_mutex_lock(&mutex);
  for (struct watched *entry = table; entry < table + table_size; entry++) {
    if (!has_work(entry)) continue;
    if (!entry->green) REAL(cuCtxSetCurrent, entry->context);
    bool marked = advance(entry), busy = marked || poll_tail(entry, asked_at);
    if (marked) queue_add_unfinished(&entry->queue, &known, clock_now());
    if (!entry->green) REAL(cuCtxSetCurrent, 0);
    if (!busy) continue;
    activity.busy = true;
    activity.stuck_at = least(activity.stuck_at, queue_stuck_at(&entry->queue));
  }
  activity.known = known;
  known = (struct busy_time){.since = clock_now()};
  pthread_mutex_unlock(&mutex);
  return activity;
}

void streams_forget_all(void) {
  int mode = enter();
  close_shortcuts();
  while (table_size > 0) clear(&table[--table_size]);
  leave(mode);
}

/* Puts a marker behind a stream that is about to become one that must not be asked. */
static void mark_tail(struct watched *entry) {
  if (entry->queue.tail == 0 || !entry->stream || !entry->askable) return;
  handle own = current_context();
  bool switches = own != entry->context && !entry->green;
  if (switches) REAL(cuCtxSetCurrent, entry->context);
  if (!streams_capturing(entry->stream)) queue_mark(&entry->queue, entry->stream, NO_KIND, true);
  if (switches) REAL(cuCtxSetCurrent, own);
}

void streams_capture_begins(void) {
  int mode = enter();
  close_shortcuts();
  for (int i = 0; captures == 0 && i < table_size; i++) mark_tail(&table[i]);
  captures++;
  leave(mode);
}

/* One that began past the wrappers ends here too. */
void streams_capture_ended(void) {
  pthread_mutex_lock(&mutex);
  if (captures > 0) captures--;
  else unforeseen_captures = true;
  close_shortcuts();
  pthread_mutex_unlock(&mutex);
}

/* Its work goes on, and is followed by a marker. */
void streams_retire(handle stream) {
  int mode = enter();
  for (struct watched *entry = table; entry < table + table_size; entry++) {
    if (entry->stream != stream) continue;
    close_shortcuts();
    mark_tail(entry);
    entry->stream = 0;
  }
  leave(mode);
}
