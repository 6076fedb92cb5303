/* The containers on one GPU each write a page, and read the others'. Nothing in another's page is trusted. */
#ifndef NEIGHBOURS_H
#define NEIGHBOURS_H

#include "turns.h"

/* Maps our own page, now or once nothing keeps it from that. It leaves the cause of a failure in errno. */
bool neighbours_open(void);

/* The rest are for the pacer's thread only. */
void neighbours_publish(const struct pace_status *status, int64_t now);
/* Reopens the neighbours' pages, and says whether there may be any. */
bool neighbours_rescan(const char *own_name);
/* Keeps the published status valid for `backlog` longer, in case the next poll waits that long for the driver's lock. */
void neighbours_publish_backlog(int64_t backlog);
struct contention neighbours_read(int64_t now);

#endif
