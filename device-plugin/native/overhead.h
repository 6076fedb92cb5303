/* Charges that allow for overhead: what NVML shows for this process beyond its slot of the usage file. That is modules,
 * local memory, executable graphs and padding, much of which the driver takes inside a launch.
 *
 * Overhead is never written to the usage file. The agent's `unseen-bytes` is the same figure for the whole container, but
 * older, so the greater of the two counts and nothing counts twice. */
#ifndef OVERHEAD_H
#define OVERHEAD_H

#include <stdbool.h>
#include <stdint.h>

/* Charges `bytes` that the driver is about to take, if they fit. */
bool charge_ahead(uint64_t bytes);

/* Charges `bytes` that the driver has already taken, and says whether they fit. */
bool charge_taken(uint64_t bytes);

/* What is left of the share at this moment. */
uint64_t room_left(void);

#endif
