/* The containers on one GPU each write a page, and read the others'. Nothing in another's page is trusted. */
#ifndef NEIGHBOURS_H
#define NEIGHBOURS_H

#include "turns.h"

/* Maps our own page. It leaves the cause of a failure in errno. */
bool neighbours_open(void);

/* The rest are for the pacer's thread only. */
void neighbours_tell(const struct standing *standing, int64_t now);
/* Says whether there may be any. */
bool neighbours_rescan(const char *own_name);
/* Keeps what was last told valid for `backlog` longer, in case the next poll waits that long for the driver's lock. */
void neighbours_expect(int64_t backlog);
struct rivals neighbours_read(int64_t now);

#endif
