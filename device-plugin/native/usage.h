/* What NVML says that this process holds on the GPU.
 *
 * NVML names processes by the host's pids, which a container cannot know. So the process is taken to be among those
 * whose memory grew while it made its first context. If there are several, the least of their figures counts: a
 * neighbour can make it too low, but never too high. */
#ifndef USAGE_H
#define USAGE_H

#include <stdint.h>

/* NVML's list of the GPU's processes, at one time. */
struct process_list;

/* Goes before a context is made. The caller frees the list, which is NULL if none is needed or to be had. */
struct process_list *usage_before_context(void);
void usage_context_made(const struct process_list *before);
void usage_context_ended(void);

/* 0 if it cannot be told. */
uint64_t usage_bytes(void);

#endif
