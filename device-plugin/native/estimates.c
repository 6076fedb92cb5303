#include "estimates.h"

#define LONGEST_ESTIMATE (60 * SECOND)

_Atomic uint32_t estimates[NO_KIND + 1];

/* The error is shared out in proportion. A kind that is blamed for another's time ends batches from then on, and so
 * is soon timed again. An estimate falls slowly, since a kind that is sometimes long is safer taken for long. */
void estimates_learn(const struct batch *batch, int64_t after_last, int64_t in_all) {
  _Atomic uint32_t *micros = &estimates[batch->last_kind];
  int64_t took = clamp(batch->estimate, after_last, in_all);
  int64_t part = (int64_t)((double)took * (double)batch->last_estimate / (double)batch->estimate);
  int64_t estimate = most(least(part, after_last), *micros * MICROSECOND * 3 / 4);
  *micros = (uint32_t)((clamp(estimate, LEAST_ESTIMATE, LONGEST_ESTIMATE) + MICROSECOND / 2) / MICROSECOND);
}
