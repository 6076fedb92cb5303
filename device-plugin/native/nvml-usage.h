/* What NVML says that this process holds on the GPU.
 *
 * NVML names processes by the host's pids, which a container cannot know. So the process is taken to be among those
 * whose memory grew while it made its first context. If there are several, the least of their figures counts: a
 * neighbour can make it too low, but never too high. */
#ifndef NVML_USAGE_H
#define NVML_USAGE_H

#include <stdint.h>

/* NVML's list of the GPU's processes, at one time. */
struct process_list;

/* Call before a context is created. The caller frees the list, which is NULL if it is not needed or not available. */
struct process_list *nvml_usage_before_context(void);
void nvml_usage_context_made(const struct process_list *before);
void nvml_usage_context_ended(void);

/* 0 if it is not known. */
uint64_t nvml_usage_bytes(void);

#endif
