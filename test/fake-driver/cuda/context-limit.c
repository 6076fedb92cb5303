/* A context's stack and heap. Both take their memory at once, beyond the defaults that the context's own cost covers. */
#include <stdlib.h>

#include "driver.h"

enum { STACK_BYTES = 1024, MOST_STACK_BYTES = 512 << 10, HEAP_BYTES = 8 << 20 };

static struct limit {
  struct limit *next;
  int which;
  size_t value;
  /* Its memory, with which it ends. */
  struct object *holder;
} *limits;

static size_t default_of(int which) { return which == LIMIT_STACK ? STACK_BYTES : HEAP_BYTES; }

static int find(int which, struct limit **found) {
  struct context *context;
  TRY(current_context(&context));
  if (which != LIMIT_STACK && which != LIMIT_HEAP) return UNSUPPORTED_LIMIT;
  for (*found = limits; *found; *found = (*found)->next)
    if ((*found)->which == which && (*found)->holder->owner == context && !(*found)->holder->ended) return SUCCESS;
  if (!(*found = malloc(sizeof **found))) abort();
  **found = (struct limit){limits, which, default_of(which), create(ARRAY, sizeof(struct object), context)};
  limits = *found;
  return SUCCESS;
}

static int get(size_t *value, int which) {
  struct limit *limit;
  TRY(find(which, &limit));
  *value = limit->value;
  return SUCCESS;
}

static int set(int which, size_t value) {
  struct limit *limit;
  TRY(find(which, &limit));
  if (which == LIMIT_STACK && value > MOST_STACK_BYTES) return INVALID_VALUE;
  uint64_t bytes = value > default_of(which) ? value - default_of(which) : 0;
  if (which == LIMIT_STACK) bytes *= FAKE_MULTIPROCESSORS * FAKE_THREADS_PER_MULTIPROCESSOR;
  struct object *holder = limit->holder;
  if (bytes > holder->bytes) TRY(take_memory(holder->owner->device, bytes - holder->bytes));
  else return_memory(holder->owner->device, holder->bytes - bytes);
  holder->bytes = bytes;
  limit->value = value;
  return SUCCESS;
}

API(cuCtxGetLimit, (size_t *value, int which), get(value, which))
API(cuCtxSetLimit, (int which, size_t value), set(which, value))
