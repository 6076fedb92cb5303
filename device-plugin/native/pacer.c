#include "pacer.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "caches.h"
#include "neighbours.h"

/* With no launch for this long the thread sleeps, and wakes only for its chores. */
#define DOZE_AFTER (100 * MILLISECOND)
#define CHORE_INTERVAL (250 * MILLISECOND)
/* A process that has kept the pace for this long was killed in its step. */
#define ABANDONED (100 * MILLISECOND)
/* A poll is late if it ends this long after it was due: it waited for the driver's lock, or for the CPU. */
#define LATE (200 * MICROSECOND)
/* One that takes this long may tell of a later moment than the one at which it began. */
#define SLOW (20 * MICROSECOND)
/* Once a poll is this late, launches wait for it, for up to OVERDUE_TIMEOUT. */
#define OVERDUE (10 * MILLISECOND)
#define OVERDUE_TIMEOUT (100 * MILLISECOND)
#define NOT_DUE INT64_MAX

static pthread_t thread;
_Atomic bool launched;
static _Atomic bool stopping;
static _Atomic int blocked, launching_cpu;
static _Atomic uint32_t dozing, awaiting_poll;
/* From when launches wait for the next poll, or NOT_DUE while the thread is idle. */
static _Atomic int64_t overdue_at = NOT_DUE;

/* Waits while `word` is 1, for less than a second. */
static void wait_on(_Atomic uint32_t *word, int64_t timeout) {
  syscall(SYS_futex, word, FUTEX_WAIT, 1, &(struct timespec){.tv_nsec = timeout}, NULL, 0);
}

static void clear_and_wake(_Atomic uint32_t *word) {
  if (*word && atomic_exchange(word, 0)) syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* Gives the time until the next look, or 0 if another process is in its step. */
static int64_t step(const struct sighting *seen, int64_t stuck_at, const struct limits *limits) {
  struct rivals rivals = neighbours_read(seen->to);
  int64_t taken_at = ledger->pace_taken_at;
  if (taken_at > seen->to - ABANDONED && taken_at < seen->to + ABANDONED) return 0;
  if (!atomic_compare_exchange_strong(&ledger->pace_taken_at, &taken_at, seen->to)) return 0;
  pace_step(&ledger->pace, seen, &rivals, limits->core, limits->core_limit);
  neighbours_tell(&ledger->pace.standing, seen->to);
  if (!ledger->pace.standing.busy || stuck_at > 0) ledger->stuck_at = stuck_at;
  if (ledger->pace.open) clear_and_wake(&ledger->gate_closed);
  else ledger->gate_closed = 1;
  int64_t interval = pace_interval(&ledger->pace, seen, &rivals, limits->core_limit);
  ledger->pace_taken_at = 0;
  return interval;
}

/* Brings a sighting up to now. Gives the time from which the process's work counts as stuck, or 0 if it has none. */
static int64_t look(struct sighting *seen, int64_t due_at, bool released) {
  seen->launched = atomic_exchange(&launched, false);
  /* A launch that was waiting began when the gate opened, unless its thread has had no CPU since. */
  seen->was_busy |= released && seen->launched;
  /* If the gate was left closed, a sibling may have opened it just now: the work need not have begun halfway. */
  bool was_held = seen->blocked && !released;
  seen->blocked = blocked > 0;
  neighbours_expect(streams_backlog());
  int64_t asked_at = clock_now();
  struct activity activity = streams_poll();
  seen->to = clock_now();
  bool late = seen->to > due_at + LATE;
  const struct busy_time *known = &activity.known;
  /* On the launching thread's CPU, this thread has kept it from launching since it woke. */
  bool preempts = sched_getcpu() == launching_cpu;
  bool delayed = !late && (preempts || seen->to > asked_at + SLOW);
  seen->busy = activity.busy || (delayed && known->last > (preempts ? due_at : asked_at));
  bool unbroken = seen->was_busy && activity.busy && !seen->launched && !launched;
  seen->by_markers = known->missed || (late && !unbroken) ||
                     (!seen->was_busy && (!seen->busy || was_held) && seen->to - seen->from > BATCH_TIME);
  /* A sighting that could not be accounted for is extended. */
  int64_t work = seen->work_to - seen->work_from + least(known->sum, known->last - known->first);
  seen->work_to = most(seen->work_to, known->last);
  seen->work_from = seen->work_to - work;
  return activity.busy ? activity.stuck_at : 0;
}

static void *run(void *unused) {
  relax_capture_mode();
  /* With slack, the kernel wakes this thread along with one that waits for the GPU, just when that is idle. */
  prctl(PR_SET_TIMERSLACK, 1UL);
  struct limits limits = {0};
  struct sighting seen = {.process = own_slot, .from = clock_now()};
  int64_t chores_at = 0, rescan_at = 0, active_at = 0, due_at = 0;
  bool released = false;
  while (!stopping) {
    if (seen.from >= chores_at) {
      limits = share_limits();
      caches_refresh();
      ledger_sweep();
      chores_at = clock_now() + CHORE_INTERVAL;
    }
    if (seen.from - active_at > DOZE_AFTER) {
      dozing = 1;
      overdue_at = NOT_DUE;
      if (launched) overdue_at = clock_now() + OVERDUE;
      else if (blocked == 0 && !stopping) wait_on(&dozing, CHORE_INTERVAL);
      dozing = 0;
      seen.from = clock_now();
      seen.was_busy = launched;
      due_at = 0;
      if (!launched && blocked == 0) continue;
    }
    if (seen.from >= rescan_at) {
      /* A deep queue hides work on the host. It harms only a ceiling or a neighbour, even one that is idle now. */
      streams_bound(neighbours_rescan(limits.page) || limits.core_limit < 100);
      rescan_at = seen.from + CHORE_INTERVAL;
    }

    int64_t stuck_at = look(&seen, due_at, released);
    if (seen.launched || seen.blocked || seen.busy) active_at = seen.to;
    int64_t interval = step(&seen, stuck_at, &limits);
    if (interval > 0) {
      seen.from = seen.work_from = seen.work_to = seen.to;
      seen.was_busy = seen.busy;
      released = seen.blocked && !ledger->gate_closed;
    }
    /* At even intervals, looks would fall into step with kernels of that length, and always find them finished. */
    int64_t jitter = SHORTEST_INTERVAL * hash_of((uint64_t)seen.to, 8) / 256;
    interval = most(interval, SHORTEST_INTERVAL) - SHORTEST_INTERVAL / 2 + jitter;
    due_at = seen.to + interval;
    overdue_at = due_at + OVERDUE;
    clear_and_wake(&awaiting_poll);
    clock_sleep(interval);
  }
  return unused;
}

bool pacer_start(void) {
  /* The application's signals must go to its own threads. */
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(&thread, NULL, run, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  errno = error;
  return error == 0;
}

/* The thread may be waiting for a mutex that the exiting thread holds, so it gets only a moment. */
void pacer_stop(void) {
  stopping = true;
  clear_and_wake(&dozing);
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec++;
  pthread_timedjoin_np(thread, NULL, &deadline);
}

/* Work that stays unfinished for far longer than its like may be waiting for the very launch that is held up. */
static bool seems_stuck(int64_t waiting_since) {
  int64_t stuck_at = ledger->stuck_at;
  return stuck_at > 0 && clock_now() > most(stuck_at, waiting_since + SECOND);
}

static void wait_for_room(handle stream) {
  int64_t since = clock_now();
  for (int64_t pause = SLOW; !stopping && streams_is_full(stream, since); pause = least(2 * pause, BATCH_TIME))
    clock_sleep(pause);
}

static void wait_for_gate(void) {
  blocked++;
  clear_and_wake(&dozing);
  for (int64_t since = clock_now(); ledger->gate_closed && !stopping && !seems_stuck(since);)
    wait_on(&ledger->gate_closed, 20 * MILLISECOND);
  blocked--;
}

void pacer_wait(handle stream) {
  if (streams_capturing(stream)) return;
  if (full_streams) wait_for_room(stream);
  if (ledger->gate_closed) wait_for_gate();
}

/* Only the pacer's thread closes the gate. It may get no CPU, or lose the driver's lock to this thread again and
 * again, and waiting here gives it both. A poll that is stuck for another reason holds launches up only once. */
void pacer_wait_if_overdue(void) {
  int64_t deadline = overdue_at;
  if (!streams_bounded() || stopping || clock_now() < deadline) return;
  awaiting_poll = 1;
  if (overdue_at == deadline) wait_on(&awaiting_poll, OVERDUE_TIMEOUT);
  atomic_compare_exchange_strong(&overdue_at, &deadline, NOT_DUE);
}

void pacer_wake(void) {
  launching_cpu = sched_getcpu();
  launched = true;
  if (overdue_at == NOT_DUE) atomic_compare_exchange_strong(&overdue_at, &(int64_t){NOT_DUE}, clock_now() + OVERDUE);
  clear_and_wake(&dozing);
}
