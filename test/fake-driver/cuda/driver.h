/* A fake libcuda.so.1: what its parts share.
 *
 * Memory is only counted, in the ledger that the fake NVML reads. Every kernel is taken for `chain(out, n)`, and
 * keeps the GPU's timeline busy for 2n nanoseconds. One lock guards all of a process's state. A wait for a stream or an
 * event lets go of it. Any other wait keeps it, as some of the real driver's do, and so holds up other threads. */
#ifndef DRIVER_H
#define DRIVER_H

#include <pthread.h>

#include "../ledger.h"
#include "abi.h"
#include "timeline.h"

/* With the update of the timeline, a launch costs about 3 microseconds of CPU. */
enum { QUEUE_DEPTH = 1024, LAUNCH_NS = 1500 };
#define GRANULE (2 * MIB)

enum kind { CONTEXT, STREAM, EVENT, MODULE, BLOCK, ARRAY, PHYSICAL, MAPPING, POOL, POOLED, GRAPH, GRAPH_BLOCK, EXEC, KINDS };

/* The head of all that has a handle. It is never freed, so that a use after its end is caught. */
struct object {
  struct object *next;
  enum kind kind;
  /* The context that it ends with, if any, and the memory that it holds until then. */
  struct context *owner;
  uint64_t bytes;
  bool ended;
};

struct device {
  const struct gpu *gpu;
  struct timeline timeline;
  struct stake stake;
  uint64_t held, graph_reserved;
  struct context *primary;
  unsigned primary_users;
  struct pool *default_pool, *current_pool;
};

/* A place in a context's queues. */
struct mark {
  unsigned lane;
  int64_t position;
};

struct context {
  struct object object;
  struct device *device;
  int client;
  unsigned lanes_given;
  uint64_t launches;
  struct mark recent[QUEUE_DEPTH];
  /* `reached` is as of the last update of the timeline. */
  int64_t queued[LANES], reached[LANES];
  struct stream *legacy;
  /* A green one may be current to one thread only, which is its `user`. */
  bool green;
  unsigned user;
};

struct stream {
  struct object object;
  struct mark tail;
  bool blocking;
  /* The thread whose default stream it is, or 0. */
  unsigned thread;
  /* The graph that it captures into. */
  struct graph *capture;
};

struct node {
  struct node *next;
  int type;
  int64_t ns;
  struct graph_block *block;
  struct graph *child;
  /* A copy of a child graph's node, which runs but is not listed. */
  bool nested;
};

struct graph {
  struct object object;
  struct node *first, *last;
  bool instantiated;
  /* While it is being captured: where, by whom and how that began. */
  struct stream *origin;
  unsigned thread;
  int mode;
  bool invalidated;
};

#define TRY(call)                       \
  do {                                  \
    int tried = (call);                 \
    if (tried != SUCCESS) return tried; \
  } while (0)

/* Visits the objects of a kind that have not ended. */
#define EACH(type, each, kind) for (type *each = first_of(kind); each; each = next_of(each))

/* Exports `name`, which evaluates `call` under the lock. */
#define API(name, parameters, call) \
  int name parameters { return enter() ? leave(call) : NOT_INITIALIZED; }

/* Exports `name` and `name_ptsz`. `call` sees in `per_thread` which of them was called. */
#define STREAM_API(name, parameters, call) STREAM_VARIANT(name, parameters, call, false) STREAM_VARIANT(name##_ptsz, parameters, call, true)
#define STREAM_VARIANT(name, parameters, call, variant) \
  int name parameters {                                 \
    const bool per_thread = variant;                    \
    return enter() ? leave(call) : NOT_INITIALIZED;     \
  }

static inline uint64_t round_up(uint64_t bytes, uint64_t step) {
  return bytes > UINT64_MAX - step ? bytes : (bytes + step - 1) / step * step;
}

#pragma GCC visibility push(hidden)
/* process.c */
bool enter(void);
int leave(int result);
/* The first sleeps without the lock, and the second with it. */
void doze(int64_t ns);
void doze_locked(int64_t ns);
/* Keeps the CPU busy for as long as the real call would. */
void spend(int64_t ns);
unsigned this_thread(void);
int find_device(int ordinal, struct device **device);
int ordinal_of(const struct device *device);
int take_memory(struct device *device, uint64_t bytes);
void return_memory(struct device *device, uint64_t bytes);
uint64_t free_memory(const struct device *device);

/* object.c */
void *create(enum kind kind, size_t size, struct context *owner);
/* Creates an object that holds memory in the current context. */
int create_holding(enum kind kind, size_t size, uint64_t bytes, void **object);
void end(void *object);
/* Gives the object back, or aborts if it has ended or is of another kind. */
void *alive(void *object, enum kind kind);
void *first_of(enum kind kind);
void *next_of(void *object);
uint64_t new_address(uint64_t bytes);

/* context.c */
int current_context(struct context **context);

/* stream.c */
/* Finds the stream for a use that puts work into it or waits for it, and fails as a capture demands. */
int use_stream(void *handle, bool per_thread, struct stream **stream);
int find_stream(void *handle, bool per_thread, struct stream **stream);
int64_t time_to(struct context *context, struct mark mark);
void wait_for(struct context *context, struct mark mark);
void wait_locked(struct context *context, struct mark mark);
void drain(struct context *context);
void submit(struct stream *stream, int64_t ns);

/* capture.c */
int invalidate(struct graph *capture, int error);
/* Fails, and invalidates them, if captures forbid this thread a call that may synchronise. */
int check_unsafe_call(void);
bool blocks_legacy(const struct stream *stream, const struct context *context);

/* linear-memory.c */
/* Frees memory of any kind that has an address. */
int free_address(uint64_t address);

/* pool.c */
void pools_see_synchronization(void);
int free_pooled(uint64_t address);

/* graph.c */
struct node *add_node(struct graph *graph, int type);

/* graph-memory.c */
int add_alloc_node(struct graph *graph, struct alloc_node *parameters, struct node **node);
int add_free_node(struct graph *graph, uint64_t address, struct node **node);
int back_graph(const struct graph *graph, struct device *device);
int run_graph_memory(const struct graph *graph, struct device *device, bool auto_free);
int free_graph_block(uint64_t address);

/* kernel.c */
int kernel_time(void *function, void **parameters, int64_t *ns);
#pragma GCC visibility pop

#endif
