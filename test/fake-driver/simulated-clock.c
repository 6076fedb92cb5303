/* Preloaded into programs on the fake driver, this runs them in simulated time, however busy the machine is.
 *
 * All processes map the file $SIMULATED_CLOCK. Of all their threads one runs at a time, until it sleeps or blocks.
 * The clock then jumps to the next thread's wake-up. It stands still while all main threads wait for a line of input.
 * The sanitizers do not see these handovers, so they still report races. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX
enum { MAX_THREADS = 64, CLOCK_READ_NS = 25, WAKE_UP_NS = 5000 };
/* In real time: how often a waiting thread checks for a killed process, or for a change by the test. */
enum { RECHECK_NS = 10000000 };

/* The function that this library's hides. */
#define NEXT(name)                                                                       \
  ({                                                                                     \
    static void *_Atomic next;                                                           \
    (__typeof__(&name))(next ? next : (next = dlsym(RTLD_NEXT, #name)));                 \
  })

struct thread {
  /* 0 if the slot is free. */
  pid_t pid;
  /* A background thread is one that a library started. */
  bool main, background, reading_input;
  _Atomic uint32_t running;
  int64_t wakes_at;
  uintptr_t blocked_on;
  pthread_t id;
  void *(*routine)(void *), *argument;
};

static struct simulation {
  /* simulated-clock.ts describes these, and reads and writes them by their offsets. */
  _Atomic int64_t now, stops_at, commands, background_stalled_until, background_delay, mutex_delay;
  _Atomic pid_t locked_by;
  struct thread threads[MAX_THREADS];
} *sim;

#define EACH_THREAD(each) for (struct thread *each = sim->threads; each < sim->threads + MAX_THREADS; each++)

/* NULL in a thread that takes no part. */
static _Thread_local struct thread *self __attribute__((tls_model("initial-exec")));
static pid_t own_pid;

static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t ns_of(const struct timespec *time) { return time->tv_sec * SECOND + time->tv_nsec; }
static bool has_gone(pid_t pid) { return kill(pid, 0) < 0; }

static void lock(void) {
  for (pid_t holder = 0; !atomic_compare_exchange_strong(&sim->locked_by, &holder, own_pid); sched_yield())
    if (!has_gone(holder)) holder = 0;
}

static int64_t runs_at(const struct thread *thread) {
  return thread->background ? later(thread->wakes_at, sim->background_stalled_until) : thread->wakes_at;
}

/* Unlocks. If no thread is running, it first starts the one that is due next. */
static void dispatch(void) {
  struct thread *next = NULL;
  int commands = 0;
  bool running = false;
  EACH_THREAD(each) {
    if (!each->pid || each->reading_input) continue;
    commands += each->main;
    running |= each->running;
    if (each->wakes_at != NEVER && (!next || runs_at(each) < runs_at(next))) next = each;
  }
  sim->commands = commands;
  if (running || commands == 0) next = NULL;
  int64_t stops_at = sim->stops_at;
  if (next) sim->now = later(sim->now, runs_at(next) < stops_at ? runs_at(next) : stops_at);
  if (sim->now >= stops_at) next = NULL;
  if (next) next->running = 1;
  sim->locked_by = 0;
  if (next && next != self) NEXT(syscall)(SYS_futex, &next->running, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static void wait_to_run(void) {
  int error = errno;
  while (!self->running) {
    NEXT(syscall)(SYS_futex, &self->running, FUTEX_WAIT, 0, &(struct timespec){.tv_nsec = RECHECK_NS}, NULL, 0);
    if (self->running) break;
    lock();
    EACH_THREAD(each)
      if (each->pid && each->pid != own_pid && has_gone(each->pid)) each->pid = 0;
    dispatch();
  }
  errno = error;
}

/* Lets others run until `time`, or until `wake(key)`. */
static void block(uintptr_t key, int64_t time) {
  lock();
  self->blocked_on = key;
  self->wakes_at = time;
  self->running = self->reading_input = false;
  dispatch();
  wait_to_run();
}

static int64_t woken_at(const struct thread *thread, int64_t time) {
  return time + WAKE_UP_NS + (thread->background ? sim->background_delay : 0);
}

static void wake(uintptr_t key, int64_t foreground_delay) {
  lock();
  EACH_THREAD(each) {
    if (!each->pid || each->blocked_on != key) continue;
    int64_t time = woken_at(each, sim->now + (each->background ? 0 : foreground_delay));
    if (time < each->wakes_at) each->wakes_at = time;
    each->blocked_on = 0;
  }
  sim->locked_by = 0;
}

/* Keys: an address in this process, and a futex, which others may have mapped elsewhere and may wake spuriously. */
static uintptr_t private_key(uintptr_t address) { return address ^ (uintptr_t)own_pid << 42; }
static uintptr_t futex_key(uintptr_t address) { return address % 4096 + 1; }

static struct thread *add_thread(struct thread thread) {
  lock();
  struct thread *slot = sim->threads;
  while (slot->pid)
    if (++slot == sim->threads + MAX_THREADS) abort();
  *slot = thread;
  slot->pid = own_pid;
  slot->wakes_at = woken_at(slot, sim->now);
  dispatch();
  return slot;
}

static void leave_thread(void) {
  wake(private_key((uintptr_t)self), 0);
  lock();
  self->pid = 0;
  self = NULL;
  dispatch();
}

__attribute__((destructor)) static void leave_process(void) {
  if (!own_pid) return;
  self = NULL;
  lock();
  EACH_THREAD(each)
    if (each->pid == own_pid) each->pid = 0;
  dispatch();
}

static void after_fork(void) {
  self = NULL;
  own_pid = 0;
}

__attribute__((constructor)) static void join_process(void) {
  sim = mmap(NULL, sizeof *sim, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("SIMULATED_CLOCK"), O_RDWR | O_CLOEXEC), 0);
  if (sim == MAP_FAILED) abort();
  own_pid = getpid();
  pthread_atfork(NULL, NULL, after_fork);
  /* The program before an exec had the same pid. */
  leave_process();
  self = add_thread((struct thread){.main = true});
  wait_to_run();
}

char *fgets(char *line, int size, FILE *file) {
  if (!self || file != stdin) return NEXT(fgets)(line, size, file);
  lock();
  self->running = false;
  self->reading_input = true;
  dispatch();
  char *result = NEXT(fgets)(line, size, file);
  block(0, sim->now);
  return result;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
  if (!self || clock != CLOCK_MONOTONIC) return NEXT(clock_gettime)(clock, time);
  int64_t now = sim->now += CLOCK_READ_NS;
  *time = (struct timespec){now / SECOND, now % SECOND};
  return 0;
}

/* The fake driver calls this in place of spinning. */
void simulated_clock_spin(int64_t ns) {
  if (self) block(0, sim->now + ns);
}

int nanosleep(const struct timespec *time, struct timespec *left) {
  if (!self) return NEXT(nanosleep)(time, left);
  block(0, woken_at(self, sim->now + ns_of(time)));
  return 0;
}

int pause(void) {
  if (self) leave_thread();
  return NEXT(pause)();
}

/* Each thread has a CPU to itself. */
int sched_getcpu(void) { return self ? (int)(self - sim->threads) : NEXT(sched_getcpu)(); }

long syscall(long number, ...) {
  long a[6];
  va_list list;
  va_start(list, number);
  for (int i = 0; i < 6; i++) a[i] = va_arg(list, long);
  va_end(list);
  int operation = self && number == SYS_futex ? (int)a[1] : -1;
  if (operation == FUTEX_WAKE) wake(futex_key((uintptr_t)a[0]), 0);
  else if (operation != FUTEX_WAIT) return NEXT(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
  else if (*(_Atomic uint32_t *)a[0] == (uint32_t)a[2])
    block(futex_key((uintptr_t)a[0]), a[3] ? woken_at(self, sim->now + ns_of((struct timespec *)a[3])) : NEVER);
  return 0;
}

/* As unfair as glibc's: the thread that unlocks runs on, and may lock again before a waiter has woken. */
int pthread_mutex_lock(pthread_mutex_t *mutex) {
  if (!self) return NEXT(pthread_mutex_lock)(mutex);
  while (pthread_mutex_trylock(mutex) != 0) block(private_key((uintptr_t)mutex), NEVER);
  return 0;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex) {
  if (self) wake(private_key((uintptr_t)mutex), sim->mutex_delay);
  return NEXT(pthread_mutex_unlock)(mutex);
}

static void *run_thread(void *thread) {
  self = thread;
  wait_to_run();
  void *result = self->routine(self->argument);
  if (self) leave_thread();
  return result;
}

static bool is_in_program(void *function) {
  Dl_info found, program;
  return dladdr(function, &found) && dladdr((void *)getauxval(AT_ENTRY), &program) && found.dli_fbase == program.dli_fbase;
}

int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*routine)(void *), void *argument) {
  if (!self) return NEXT(pthread_create)(id, attributes, routine, argument);
  struct thread *thread =
      add_thread((struct thread){.background = !is_in_program((void *)routine), .routine = routine, .argument = argument});
  if (NEXT(pthread_create)(id, attributes, run_thread, thread) != 0) abort();
  thread->id = *id;
  return 0;
}

int pthread_join(pthread_t id, void **result) {
  EACH_THREAD(each)
    if (self && each->pid == own_pid && each->id == id) block(private_key((uintptr_t)each), NEVER);
  return NEXT(pthread_join)(id, result);
}

int pthread_timedjoin_np(pthread_t id, void **result, const struct timespec *deadline) {
  return self ? pthread_join(id, result) : NEXT(pthread_timedjoin_np)(id, result, deadline);
}
