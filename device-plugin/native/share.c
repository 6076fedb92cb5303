#include "share.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "neighbours.h"
#include "pacer.h"
#include "usage-file.h"

_Atomic int share_state = FRESH;
static pthread_mutex_t attach_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t limits_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct limits last_limits;

/* CUDA does not work in a child forked after its start. Such a child is turned away before it meets any of
 * our mutexes, which threads that it no longer has may hold. */
static void after_fork(void) {
  if (share_state != FRESH) share_state = FORKED;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork); }

static void before_exit(void) {
  if (share_state == ATTACHED) pacer_stop();
}

/* The step that failed, or NULL. */
static const char *attach(void) {
  if (!limits_read(&last_limits)) return "read " SHARE_FOLDER "/limits";
  if (!usage_file_open()) return "map " SHARE_FOLDER "/ledger";
  if (!usage_file_join()) return "get one of the 1024 slots in " SHARE_FOLDER "/ledger";
  if (!neighbours_open()) return "map " SHARE_FOLDER "/page";
  if (!pacer_start()) return "start a thread";
  atexit(before_exit);
  return NULL;
}

CUresult share_attach(void) {
  if (share_state == FORKED) return CUDA_ERROR_NOT_INITIALIZED;

  atomic_compare_exchange_strong(&share_state, &(int){FRESH}, ATTACHING);
  pthread_mutex_lock(&attach_mutex);
  const char *failed = share_state == ATTACHED ? NULL : attach();
  if (failed) fprintf(stderr, "kube-ration: no GPU without its limits: cannot %s: %s\n", failed, strerror(errno));
  else share_state = ATTACHED;
  pthread_mutex_unlock(&attach_mutex);
  return failed ? CUDA_ERROR_NOT_PERMITTED : CUDA_SUCCESS;
}

struct limits share_limits(void) {
  pthread_mutex_lock(&limits_mutex);
  limits_read(&last_limits);
  struct limits limits = last_limits;
  pthread_mutex_unlock(&limits_mutex);
  return limits;
}

/* The driver goes first. Exit handlers run in reverse, so ours then stops the pacer while the driver lives. */
CUresult cuInit(unsigned flags) {
  if (share_state == FORKED) return CUDA_ERROR_NOT_INITIALIZED;
  CUresult result = REAL(cuInit, flags);
  return result == CUDA_SUCCESS ? share_attach() : result;
}
