#include "estimates.h"

#define MAX_ESTIMATE (60 * SECOND)

_Atomic uint32_t estimates[NO_KIND + 1];

/* The error is shared out in proportion. If a kind is overestimated for another's time, it ends batches from then on,
 * and so is soon timed again. An estimate falls slowly, since a kind that is sometimes long is safer taken for long. It
 * also creeps up as far as the batch allows: a thread that was preempted before its marker makes a launch seem short. */
void estimates_learn(const struct batch *batch, int64_t after_last, int64_t in_all) {
  _Atomic uint32_t *units = &estimates[batch->last_kind];
  int64_t took = clamp(batch->estimate + batch->estimate / 16, after_last, in_all);
  int64_t part = (int64_t)((double)took * (double)batch->last_estimate / (double)batch->estimate);
  int64_t estimate = max_of(min_of(part, after_last), *units * ESTIMATE_UNIT * 3 / 4);
  *units = (uint32_t)((clamp(estimate, MIN_ESTIMATE, MAX_ESTIMATE) + ESTIMATE_UNIT / 2) / ESTIMATE_UNIT);
}
