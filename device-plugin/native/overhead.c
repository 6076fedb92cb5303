#include "overhead.h"

#include "clock.h"
#include "ledger.h"
#include "share.h"
#include "usage.h"

/* Asking NVML takes as long as an allocation, so a row of small ones shares one answer, within both bounds. */
#define TRUSTED_TIME (100 * MILLISECOND)
enum { TRUSTED_BYTES = 32 << 20 };

static _Atomic uint64_t overhead, charged_since;
static _Atomic int64_t measured_at;

static uint64_t minus(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

/* It errs low: the slot is taken to have held all that it held before, and all that was charged meanwhile. */
static uint64_t measure(void) {
  uint64_t charged = ledger->charged, held = ledger->slots[own_slot];
  uint64_t beyond = minus(usage_bytes(), held);
  beyond = minus(beyond, ledger->charged - charged);
  measured_at = clock_now();
  charged_since = 0;
  return overhead = beyond;
}

/* The share, less the greater of `own` overhead and what the agent saw. */
static struct limits limits_beside(uint64_t own) {
  struct limits limits = share_limits();
  limits.memory_bytes = minus(limits.memory_bytes, own);
  limits.unseen_bytes = minus(limits.unseen_bytes, own);
  return limits;
}

static bool charge_beside(uint64_t own, uint64_t bytes, bool forced) {
  struct limits limits = limits_beside(own);
  return ledger_charge(bytes, &limits, forced);
}

static bool may_trust(uint64_t bytes) {
  return bytes < TRUSTED_BYTES && (charged_since += bytes) < TRUSTED_BYTES && clock_now() - measured_at < TRUSTED_TIME;
}

/* Neither of these refuses by an old figure. */
bool charge_ahead(uint64_t bytes) {
  return (may_trust(bytes) && charge_beside(overhead, bytes, false)) || charge_beside(measure(), bytes, false);
}

bool charge_taken(uint64_t bytes) { return charge_beside(overhead, bytes, true) || charge_beside(measure(), 0, false); }

uint64_t room_left(void) {
  struct limits limits = limits_beside(measure());
  return limits.memory_bytes - ledger_used(&limits);
}
