/* One GPU's time, sliced among the contexts of all processes.
 *
 * Nothing runs. Whoever uses the timeline first works out what the GPU has done since its last use, so the
 * GPU keeps its pace however late its clients wake. */
#ifndef TIMELINE_H
#define TIMELINE_H

#include <stdbool.h>
#include <stdint.h>

/* A lane is a hardware queue. Its work runs in order, and a client's busy lanes share its slices evenly. */
enum { LANES = 16 };

struct timeline {
  struct schedule *schedule;
  int fd;
};

#pragma GCC visibility push(hidden)
int64_t now_ns(void);

/* Processes share it through ROOT/dev/shm. A pod's containers have that folder in common; pods that are to
 * contend mount one there. Where it cannot be written, a process has the GPU's time to itself. */
bool timeline_open(struct timeline *timeline, const char *root, const char *uuid);

/* Gives a client's number, or -1 if there are too many. A client also leaves when its process ends. */
int timeline_join(struct timeline *timeline);
void timeline_leave(struct timeline *timeline, int client);

/* Queues work, and gives the lane's position at which it is done. */
int64_t timeline_submit(struct timeline *timeline, int client, unsigned lane, int64_t ns);

/* Asks for the time at which a lane finishes the work that it has now, and gives the number of that stamp. */
uint64_t timeline_stamp(struct timeline *timeline, int client, unsigned lane);
/* The time of a stamp that the lane has reached. One that many later stamps have displaced gives a later time. */
int64_t timeline_stamped(struct timeline *timeline, int client, unsigned lane, uint64_t stamp);

/* The position that a lane has reached. `delay` is the least time until it moves on. */
int64_t timeline_position(struct timeline *timeline, int client, unsigned lane, int64_t *delay);
#pragma GCC visibility pop

#endif
