/* Memory that the driver keeps for reuse: its pools, and what backs graph allocations. A cache is charged
 * what it has reserved, not what is handed out of it, since that is what the neighbours cannot have. */
#ifndef CACHES_H
#define CACHES_H

#include <stdbool.h>

#include "cuda-api.h"

/* Any other cache is a pool's handle. */
enum { GRAPH_MEMORY = 1 };

/* Starts or stops counting a cache. Adding one twice does no harm. One that is removed stays charged until
 * its last loan is back, as the driver keeps a destroyed pool for that long. */
void cache_add(handle cache);
void cache_remove(handle cache);
bool cache_is_counted(handle cache);

/* Call before taking `bytes` from a cache. It charges the least that the cache must grow by.
 * If that fits, it returns true and `cache_end` must follow. */
bool cache_begin(handle cache, uint64_t bytes);
/* Charges what the cache has really grown by, and says whether that fits. */
bool cache_end(handle cache);

/* Notes that `pointer` is out on loan from a pool. Its holding's `target` is what `cache_take_back` takes. */
void cache_lend(handle cache, handle pointer);
void cache_take_back(handle lender);

/* Caches shrink by themselves, at any synchronisation. */
void caches_refresh(void);
/* Has the driver free what no allocation uses, and says whether there was any. */
bool caches_trim(void);
/* The same, once `stream` has done the frees that are queued on it. */
void caches_trim_after(handle stream);

#endif
