/* The limits of a context that take memory: each thread's stack, and the heap of malloc in kernels. Either can be
 * GiBs. The driver may take the heap only in a launch, which is never refused, so it is charged when it is asked for. */
#include <pthread.h>

#include "memory.h"
#include "usage-file.h"

enum { LIMIT_STACK = 0, LIMIT_HEAP = 2 };
enum { MULTIPROCESSORS = 16, THREADS_PER_MULTIPROCESSOR = 39 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* The driver keeps a stack for each thread that the GPU can hold at once. */
static uint64_t resident_threads(void) {
  int multiprocessors = 0, threads = 0;
  REAL(cuDeviceGetAttribute, &multiprocessors, MULTIPROCESSORS, THE_DEVICE);
  REAL(cuDeviceGetAttribute, &threads, THREADS_PER_MULTIPROCESSOR, THE_DEVICE);
  return (uint64_t)multiprocessors * (uint64_t)threads;
}

static uint64_t greater(uint64_t a, uint64_t b) { return a > b ? a : b; }

/* Only growth beyond the first value is charged, since the context's own cost covers that. */
static CUresult change(struct holding *holding, int limit, size_t old, size_t value) {
  uint64_t copies = limit == LIMIT_STACK ? resident_threads() : 1, covered = greater(old, holding->count);
  uint64_t charge = times(greater(value, covered) - covered, copies);
  if (!memory_charge(charge)) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = REAL(cuCtxSetLimit, limit, value);
  /* The driver may have refused the value, or clamped it. */
  size_t set = result == CUDA_SUCCESS ? value : old;
  REAL(cuCtxGetLimit, &set, limit);
  uint64_t paid_for = greater(value, covered), refund = times(greater(paid_for, set) - set, copies);
  holding->charged += charge;
  if (refund > holding->charged) refund = holding->charged;
  holding->charged -= refund;
  usage_file_release(refund);
  return result;
}

CUresult cuCtxSetLimit(int limit, size_t value) {
  REQUIRE_SHARE();
  if (limit != LIMIT_STACK && limit != LIMIT_HEAP) return REAL(cuCtxSetLimit, limit, value);
  size_t old = 0;
  pthread_mutex_lock(&mutex);
  CUresult result = REAL(cuCtxGetLimit, &old, limit);
  if (result == CUDA_SUCCESS) {
    handle context = current_context();
    struct holding holding = {.kind = limit == LIMIT_STACK ? STACK : HEAP, .key = context, .context = context, .count = old};
    holdings_take(holding.kind, context, &holding);
    result = change(&holding, limit, old, value);
    holdings_put(holding);
  }
  pthread_mutex_unlock(&mutex);
  return result;
}
