/* What this process has been charged for, by the handle that will give it back. */
#ifndef HOLDINGS_H
#define HOLDINGS_H

#include <stdbool.h>

#include "cuda-api.h"

enum kind { CONTEXT, STACK, HEAP, POINTER, ARRAY, MIPMAP, PHYSICAL, MAPPING, GRAPH };

struct holding {
  enum kind kind;
  handle key;
  uint64_t charged;
  /* The context that it ends with, or 0. */
  handle context;
  /* CONTEXT: its attachments. STACK, HEAP: its first size. PHYSICAL: its references. MAPPING: its length.
   * GRAPH: its largest allocation. */
  uint64_t count;
  /* MAPPING: the physical memory behind it. POINTER: the pool that lent it, or 0. */
  handle target;
};

void holdings_put(struct holding holding);
bool holdings_get(enum kind kind, handle key, struct holding *holding);
bool holdings_take(enum kind kind, handle key, struct holding *holding);

/* Forgets all that ended with a context, and gives the sum that was charged for it. */
uint64_t holdings_drop_context(handle context);

#endif
