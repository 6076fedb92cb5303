/* How long a launch will keep the GPU busy, going by earlier launches of the same kind. */
#ifndef ESTIMATES_H
#define ESTIMATES_H

#include <stdatomic.h>

#include "clock.h"

/* No launch counts as less, which bounds how many can be queued before the first of them has been timed. */
#define MIN_ESTIMATE (4 * MICROSECOND)
/* A kind that has not been timed yet counts as long. */
#define FIRST_ESTIMATE (20 * MILLISECOND)

/* NO_KIND stands for launches whose kind is not known any more. */
enum { KIND_BITS = 15, NO_KIND = 1 << KIND_BITS };

#define ESTIMATE_UNIT INT64_C(50)
/* In that unit, or 0. Kinds that collide share an estimate. */
extern _Atomic uint32_t estimates[NO_KIND + 1];

static inline unsigned hash_of(uint64_t value, int bits) { return (unsigned)(value * 0x9e3779b97f4a7c15u >> (64 - bits)); }

/* A launch's kind is its kernel, graph or copy function, and the order of magnitude of its size. */
static inline unsigned kind_of(uint64_t what, uint64_t size) {
  return hash_of(what ^ (uint64_t)__builtin_clzll(size | 1) << 48, KIND_BITS);
}

static inline int64_t estimate_of(unsigned kind) {
  uint32_t units = atomic_load_explicit(&estimates[kind], memory_order_relaxed);
  return units ? units * ESTIMATE_UNIT : FIRST_ESTIMATE;
}

/* Launches that went to the GPU in a row. Only the last one's kind is kept. */
struct batch {
  unsigned last_kind;
  int64_t last_estimate, estimate;
};

/* Corrects the estimate of a batch's last launch. The GPU worked for `after_last` once that was launched, and
 * for at most `in_all` on the whole batch, which it may have waited for in between. */
void estimates_learn(const struct batch *batch, int64_t after_last, int64_t in_all);

#endif
