/* A process's link to the driver: its lock, its devices, and the memory that it holds on them. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

/* A sleep in a virtual machine can end this late. */
enum { WAKING_NS = 1000000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool initialized, forked;
static struct ledger ledger;
static struct device devices[MAX_GPUS];
static int count;

bool enter(void) { return initialized && !forked && pthread_mutex_lock(&lock) == 0; }

int leave(int result) {
  pthread_mutex_unlock(&lock);
  return result;
}

/* The real driver spins, and so wakes on time. This sleeps, until shortly before the time. The thread's own
 * sleeps keep their slack. */
void doze_locked(int64_t ns) {
  int64_t until = now_ns() + ns, sleep = ns - WAKING_NS;
  if (sleep > 0) {
    int slack = prctl(PR_GET_TIMERSLACK);
    prctl(PR_SET_TIMERSLACK, 1UL);
    nanosleep(&(struct timespec){sleep / 1000000000, sleep % 1000000000}, NULL);
    prctl(PR_SET_TIMERSLACK, (unsigned long)slack);
  }
  spend(until - now_ns());
}

void doze(int64_t ns) {
  pthread_mutex_unlock(&lock);
  doze_locked(ns);
  pthread_mutex_lock(&lock);
}

/* It exists only under ../simulated-clock.c. */
__attribute__((weak)) void simulated_clock_spin(int64_t ns);

void spend(int64_t ns) {
  if (simulated_clock_spin) simulated_clock_spin(ns);
  else for (int64_t until = now_ns() + ns; now_ns() < until;) continue;
}

unsigned this_thread(void) {
  static unsigned threads;
  static _Thread_local unsigned number;
  return number ? number : (number = ++threads);
}

static bool can_open(const char *root, const char *node) {
  char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/dev/%s", root, node);
  int fd = open(path, O_RDWR | O_CLOEXEC);
  return fd >= 0 && close(fd) == 0;
}

/* As with the real driver, the child of a process that has called cuInit cannot use CUDA. */
static void mark_forked(void) { forked = true; }

static void *sleep_for_ever(void *unused) {
  while (pause() < 0) continue;
  return unused;
}

/* The real driver has threads of its own. Locks and system calls cost less in a process that has only one. */
static void start_thread(void) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_create(&thread, NULL, sleep_for_ever, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static int initialize(void) {
  char root[PATH_MAX];
  Dl_info self;
  if (!dladdr(&ledger, &self)) return NO_DEVICE;
  ledger_find_root(self.dli_fname, root);
  if (!can_open(root, "nvidiactl") || !can_open(root, "nvidia-uvm") || !ledger_open(&ledger, root)) return NO_DEVICE;
  for (unsigned i = 0; i < ledger.count; i++) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && strncmp(visible, "GPU-", 4) == 0 && !strstr(visible, ledger.gpus[i].uuid)) continue;
    char node[24];
    snprintf(node, sizeof node, "nvidia%u", ledger.gpus[i].minor);
    if (can_open(root, node) && timeline_open(&devices[count].timeline, root, ledger.gpus[i].uuid))
      devices[count++].gpu = &ledger.gpus[i];
  }
  if (count == 0) return NO_DEVICE;
  pthread_atfork(NULL, NULL, mark_forked);
  start_thread();
  initialized = true;
  return SUCCESS;
}

int cuInit(unsigned flags) {
  if (flags != 0) return INVALID_VALUE;
  if (forked) return NOT_INITIALIZED;
  pthread_mutex_lock(&lock);
  return leave(initialized ? SUCCESS : initialize());
}

int find_device(int ordinal, struct device **device) {
  if (ordinal < 0 || ordinal >= count) return INVALID_DEVICE;
  *device = &devices[ordinal];
  return SUCCESS;
}

int ordinal_of(const struct device *device) { return (int)(device - devices); }

static bool hold(struct device *device, uint64_t bytes) {
  if (!ledger_stake(&ledger, device->gpu, &device->stake, round_up(bytes, MIB) / MIB)) return false;
  device->held = bytes;
  return true;
}

int take_memory(struct device *device, uint64_t bytes) {
  return bytes <= device->gpu->total && hold(device, device->held + bytes) ? SUCCESS : OUT_OF_MEMORY;
}

void return_memory(struct device *device, uint64_t bytes) { hold(device, device->held - bytes); }

uint64_t free_memory(const struct device *device) {
  return device->gpu->total - device->gpu->reserved - ledger_used(&ledger, device->gpu);
}

static int get_count(int *out) {
  *out = count;
  return SUCCESS;
}

API(cuDeviceGetCount, (int *out), get_count(out))
