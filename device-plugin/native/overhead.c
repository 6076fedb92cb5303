#include "overhead.h"

#include "clock.h"
#include "nvml-usage.h"
#include "share.h"
#include "usage-file.h"

/* A query of NVML takes as long as an allocation, so successive small ones reuse one result, within both bounds. */
#define REUSE_TIME (100 * MILLISECOND)
enum { REUSE_BYTES = 32 << 20 };

static _Atomic uint64_t overhead, charged_since;
static _Atomic int64_t measured_at;

static uint64_t minus(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

/* It errs low: the slot is taken to have held all that it held before, and all that was charged meanwhile. */
static uint64_t measure(void) {
  uint64_t charged = usage_file->charged, held = usage_file->slots[own_slot];
  uint64_t beyond = minus(nvml_usage_bytes(), held);
  beyond = minus(beyond, usage_file->charged - charged);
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
  return usage_file_charge(bytes, &limits, forced);
}

static bool may_reuse_measurement(uint64_t bytes) {
  return bytes < REUSE_BYTES && (charged_since += bytes) < REUSE_BYTES && clock_now() - measured_at < REUSE_TIME;
}

/* Both of these measure again before they refuse. */
bool charge_ahead(uint64_t bytes) {
  return (may_reuse_measurement(bytes) && charge_beside(overhead, bytes, false)) || charge_beside(measure(), bytes, false);
}

bool charge_taken(uint64_t bytes) { return charge_beside(overhead, bytes, true) || charge_beside(measure(), 0, false); }

uint64_t room_left(void) {
  struct limits limits = limits_beside(measure());
  return limits.memory_bytes - usage_file_used(&limits);
}
