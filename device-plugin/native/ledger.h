/* What a container's processes share: who holds how much memory, and the state of pacing.
 *
 * Each process has a slot, and two locks that the kernel drops however it ends. One keeps the slot. A fork
 * inherits that, as it does the driver's descriptors, which keep the memory. The other is a POSIX lock, by which
 * the plugin knows the process. Closing any descriptor of the file would drop it, so none is ever closed.
 * No other container can see this file, or it could block us with a lock. */
#ifndef LEDGER_H
#define LEDGER_H

#include <stdatomic.h>

#include "limits-file.h"
#include "turns.h"

enum { LEDGER_SLOTS = 1024 };

/* The plugin reads `charged`, `generation` and `slots`, by their offsets. */
struct ledger {
  /* The sum of all charges ever made. */
  _Atomic uint64_t charged;
  /* Counts the processes that have gone, each of which outdates what NVML saw. */
  _Atomic uint64_t generation;
  _Atomic uint64_t slots[LEDGER_SLOTS];
  /* Launches wait while this is 1. */
  _Alignas(64) _Atomic uint32_t gate_closed;
  /* From when the container's unfinished work counts as stuck, or 0 if it has none. */
  _Atomic int64_t stuck_at;
  /* When a process took `pace` for its step, or 0. */
  _Alignas(64) _Atomic int64_t pace_taken_at;
  struct pace pace;
};

extern struct ledger *ledger;
/* This process's slot, once it has joined. */
extern int own_slot;

/* These two leave the cause in errno. */
bool ledger_open(void);
bool ledger_join(void);

/* Adds to this process's slot if the container stays within its limit, or in any case if `forced`.
 * Says whether it is within. */
bool ledger_charge(uint64_t bytes, const struct limits *limits, bool forced);
void ledger_release(uint64_t bytes);

/* Clears the slots of processes that have gone. Until then, what NVML sees beyond the ledger cannot be told. */
void ledger_sweep(void);

/* What the container's living processes hold, up to its limit. It needs no slot. */
uint64_t ledger_used(const struct limits *limits);

#endif
