/* Commands that take and free memory in every way that there is. */
#include <stdatomic.h>

#include "probe.h"

enum { MOST_HOLDINGS = 64, ROW_BYTES = 65536 };
static const struct location GPU = {LOCATION_DEVICE, 0}, HOST = {LOCATION_HOST_NUMA, 0};

struct holding {
  const struct way *way;
  uint64_t address;
  unsigned old_address;
  void *handle;
};

static int plain(struct holding *it, size_t bytes) { return cu.cuMemAlloc_v2(&it->address, bytes); }

static int managed(struct holding *it, size_t bytes) { return cu.cuMemAllocManaged(&it->address, bytes, 1); }

/* Half of it is padding. */
static int pitched(struct holding *it, size_t bytes) {
  size_t pitch;
  return cu.cuMemAllocPitch_v2(&it->address, &pitch, 256, bytes / 512, 4);
}

static int free_linear(struct holding *it) { return cu.cuMemFree_v2(it->address); }

static int array(struct holding *it, size_t bytes) {
  return cu.cuArrayCreate_v2(&it->handle, &(struct array_2d){ROW_BYTES / 16, bytes / ROW_BYTES, FORMAT_FLOAT, 4});
}

static int array_3d(struct holding *it, size_t bytes) {
  return cu.cuArray3DCreate_v2(&it->handle, &(struct array_3d){512, 512, bytes / MIB, FORMAT_HALF, 2, 0});
}

static int free_array(struct holding *it) { return cu.cuArrayDestroy(it->handle); }

static int old_plain(struct holding *it, size_t bytes) { return cu.cuMemAlloc(&it->old_address, (unsigned)bytes); }

static int old_pitched(struct holding *it, size_t bytes) {
  return cu.cuMemAllocPitch(&it->old_address, &(unsigned){0}, 256, (unsigned)(bytes / 512), 4);
}

static int free_old(struct holding *it) { return cu.cuMemFree(it->old_address); }

static int old_array(struct holding *it, size_t bytes) {
  return cu.cuArrayCreate(&it->handle, &(struct array_2d_v1){ROW_BYTES / 16, (unsigned)(bytes / ROW_BYTES), FORMAT_FLOAT, 4});
}

static int old_array_3d(struct holding *it, size_t bytes) {
  return cu.cuArray3DCreate(&it->handle, &(struct array_3d_v1){512, 512, (unsigned)(bytes / MIB), FORMAT_HALF, 2, 0});
}

/* The second level is a fifth of the whole, which must be a multiple of 10 MiB. */
static int mipmap(struct holding *it, size_t bytes) {
  struct array_3d shape = {2048, 1024, bytes / (10 * MIB), FORMAT_U8, 4, ARRAY_LAYERED};
  return cu.cuMipmappedArrayCreate(&it->handle, &shape, 2);
}

static int free_mipmap(struct holding *it) { return cu.cuMipmappedArrayDestroy(it->handle); }

static int physical_at(struct holding *it, size_t bytes, struct location location) {
  return cu.cuMemCreate(&it->address, bytes, &(struct allocation_properties){.type = ALLOCATION_PINNED, .location = location}, 0);
}

static int physical(struct holding *it, size_t bytes) { return physical_at(it, bytes, GPU); }

static int host_physical(struct holding *it, size_t bytes) { return physical_at(it, bytes, HOST); }

static int free_physical(struct holding *it) { return cu.cuMemRelease(it->address); }

static int async(struct holding *it, size_t bytes) { return cu.cuMemAllocAsync(&it->address, bytes, NULL); }

static int free_async(struct holding *it) {
  TRY(cu.cuMemFreeAsync(it->address, NULL));
  return cu.cuStreamSynchronize(NULL);
}

static int pool_at(struct holding *it, size_t bytes, struct location location) {
  TRY(cu.cuMemPoolCreate(&it->handle, &(struct pool_properties){.type = ALLOCATION_PINNED, .location = location}));
  int result = cu.cuMemAllocFromPoolAsync(&it->address, bytes, it->handle, NULL);
  if (result != SUCCESS) TRY(cu.cuMemPoolDestroy(it->handle));
  return result;
}

static int pool(struct holding *it, size_t bytes) { return pool_at(it, bytes, GPU); }

static int host_pool(struct holding *it, size_t bytes) { return pool_at(it, bytes, HOST); }

static int managed_pool(struct holding *it, size_t bytes) {
  TRY(cu.cuMemPoolCreate(&it->handle, &(struct pool_properties){.type = ALLOCATION_MANAGED}));
  return cu.cuMemAllocFromPoolAsync(&it->address, bytes, it->handle, NULL);
}

static int default_managed_pool(struct holding *it, size_t bytes) {
  TRY(cu.cuMemGetDefaultMemPool(&it->handle, &(struct location){0}, ALLOCATION_MANAGED));
  return cu.cuMemAllocFromPoolAsync(&it->address, bytes, it->handle, NULL);
}

static int current_managed_pool(struct holding *it, size_t bytes) {
  TRY(cu.cuMemGetMemPool(&it->handle, &(struct location){0}, ALLOCATION_MANAGED));
  return cu.cuMemAllocFromPoolAsync(&it->address, bytes, it->handle, NULL);
}

static int free_pool(struct holding *it) {
  TRY(free_async(it));
  return cu.cuMemPoolDestroy(it->handle);
}

static int destroyed_pool(struct holding *it, size_t bytes) {
  TRY(pool(it, bytes));
  return cu.cuMemPoolDestroy(it->handle);
}

/* Launches a graph that was instantiated with this result. Whichever step fails, nothing is left. */
static int run_graph(struct holding *it, void *graph, int result) {
  if (result == SUCCESS) {
    result = cu.cuGraphLaunch(it->handle, NULL);
    if (result != SUCCESS) TRY(cu.cuGraphExecDestroy(it->handle));
  }
  TRY(cu.cuGraphDestroy(graph));
  return result == SUCCESS ? cu.cuStreamSynchronize(NULL) : result;
}

static int captured(struct holding *it, size_t bytes) {
  void *stream, *graph;
  TRY(cu.cuStreamCreate(&stream, STREAM_NON_BLOCKING));
  TRY(cu.cuStreamBeginCapture_v2(stream, CAPTURE_GLOBAL));
  int result = cu.cuMemAllocAsync(&it->address, bytes, stream);
  TRY(cu.cuStreamEndCapture(stream, &graph));
  TRY(cu.cuStreamDestroy_v2(stream));
  return run_graph(it, graph, result == SUCCESS ? cu.cuGraphInstantiateWithFlags(&it->handle, graph, 0) : result);
}

static struct alloc_node allocation_of(size_t bytes) {
  return (struct alloc_node){.pool = {.type = ALLOCATION_PINNED, .location = GPU}, .bytes = bytes};
}

static int alloc_node(struct holding *it, size_t bytes) {
  void *graph, *node;
  struct alloc_node parameters = allocation_of(bytes);
  TRY(cu.cuGraphCreate(&graph, 0));
  int result = cu.cuGraphAddMemAllocNode(&node, graph, NULL, 0, &parameters);
  it->address = parameters.address;
  return run_graph(it, graph, result == SUCCESS ? cu.cuGraphInstantiate_v2(&it->handle, graph, NULL, NULL, 0) : result);
}

static int uploaded_node(struct holding *it, size_t bytes) {
  void *graph, *node;
  struct any_node any = {.type = NODE_ALLOC, .alloc = allocation_of(bytes)};
  struct instantiation how = {.flags = INSTANTIATE_UPLOAD};
  TRY(cu.cuGraphCreate(&graph, 0));
  int result = cu.cuGraphAddNode_v2(&node, graph, NULL, NULL, 0, &any);
  it->address = any.alloc.address;
  return run_graph(it, graph, result == SUCCESS ? cu.cuGraphInstantiateWithParams(&it->handle, graph, &how) : result);
}

static int child_graph(struct holding *it, size_t bytes) {
  void *graph, *node;
  struct alloc_node parameters = allocation_of(bytes);
  struct any_node any = {.type = NODE_CHILD};
  any.child.ownership = CHILD_IS_MOVED;
  TRY(cu.cuGraphCreate(&graph, 0));
  TRY(cu.cuGraphCreate(&any.child.graph, 0));
  TRY(cu.cuGraphAddMemAllocNode(&node, any.child.graph, NULL, 0, &parameters));
  TRY(cu.cuGraphAddNode_v2(&node, graph, NULL, NULL, 0, &any));
  it->address = parameters.address;
  return run_graph(it, graph, cu.cuGraphInstantiateWithFlags(&it->handle, graph, 0));
}

/* Each launch frees what the last one allocated, so a second takes no more. */
static int relaunched_graph(struct holding *it, size_t bytes) {
  void *graph, *node;
  struct alloc_node parameters = allocation_of(bytes);
  TRY(cu.cuGraphCreate(&graph, 0));
  TRY(cu.cuGraphAddMemAllocNode(&node, graph, NULL, 0, &parameters));
  it->address = parameters.address;
  TRY(run_graph(it, graph, cu.cuGraphInstantiateWithFlags(&it->handle, graph, INSTANTIATE_AUTO_FREE)));
  TRY(cu.cuGraphLaunch(it->handle, NULL));
  return cu.cuStreamSynchronize(NULL);
}

/* The allocation outlives the graph that made it. */
static int destroyed_graph(struct holding *it, size_t bytes) {
  TRY(captured(it, bytes));
  return cu.cuGraphExecDestroy(it->handle);
}

static int free_and_trim(struct holding *it) {
  TRY(free_async(it));
  return cu.cuDeviceGraphMemTrim(0);
}

static int free_graph(struct holding *it) {
  TRY(cu.cuGraphExecDestroy(it->handle));
  return free_and_trim(it);
}

static const struct way {
  const char *name;
  int (*take)(struct holding *, size_t);
  int (*free)(struct holding *);
} ways[] = {
    {"plain", plain, free_linear},
    {"managed", managed, free_linear},
    {"pitched", pitched, free_linear},
    {"array", array, free_array},
    {"array-3d", array_3d, free_array},
    {"mipmap", mipmap, free_mipmap},
    {"physical", physical, free_physical},
    {"host-physical", host_physical, free_physical},
    {"async", async, free_async},
    {"async-freed-plainly", async, free_linear},
    {"plain-freed-async", plain, free_async},
    {"pool", pool, free_pool},
    {"host-pool", host_pool, free_pool},
    {"managed-pool", managed_pool, free_pool},
    {"default-managed-pool", default_managed_pool, free_async},
    {"current-managed-pool", current_managed_pool, free_async},
    {"destroyed-pool", destroyed_pool, free_async},
    {"captured", captured, free_graph},
    {"alloc-node", alloc_node, free_graph},
    {"uploaded-node", uploaded_node, free_graph},
    {"child-graph", child_graph, free_graph},
    {"destroyed-graph", destroyed_graph, free_and_trim},
    {"relaunched-graph", relaunched_graph, free_graph},
    {"old-plain", old_plain, free_old},
    {"old-pitched", old_pitched, free_old},
    {"old-array", old_array, free_array},
    {"old-array-3d", old_array_3d, free_array},
};

static struct holding holdings[MOST_HOLDINGS];
static unsigned held;
static atomic_uint won;

static int take(const struct request *request, struct holding *it) {
  for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
    *it = (struct holding){.way = &ways[i]};
    if (is(request, ways[i].name)) return ways[i].take(it, request->numbers[0] * MIB);
  }
  fail("no such way to memory", request->word);
}

/* take WAY MIB */
static int take_one(const struct request *request) {
  if (held == MOST_HOLDINGS) fail("too many", "holdings");
  TRY(take(request, &holdings[held]));
  held++;
  return SUCCESS;
}

/* Frees the latest. */
static int free_one(const struct request *request) {
  if (held == 0) fail("no", "holdings");
  held--;
  return holdings[held].way->free(&holdings[held]);
}

static int take_all(const struct request *request) {
  struct holding it;
  int result;
  while ((result = take(request, &it)) == SUCCESS) won++;
  return result == OUT_OF_MEMORY ? SUCCESS : result;
}

/* fill WAY MIB THREADS: each thread takes pieces until it is refused. Reports how many they got. */
static int fill(const struct request *request) {
  won = 0;
  int result = on_threads(request->numbers[1], take_all, request);
  reply(won);
  return result;
}

static int take_and_free(const struct request *request) {
  struct holding it;
  for (uint64_t round = 0; round < request->numbers[2]; round++) {
    int result = take(request, &it);
    if (result != OUT_OF_MEMORY) TRY(result == SUCCESS ? it.way->free(&it) : result);
  }
  return SUCCESS;
}

/* churn WAY MIB THREADS ROUNDS */
static int churn(const struct request *request) { return on_threads(request->numbers[1], take_and_free, request); }

/* Has the default pool keep all that is freed, as PyTorch does. */
static int hoard(const struct request *request) {
  void *pool;
  TRY(cu.cuDeviceGetDefaultMemPool(&pool, 0));
  return cu.cuMemPoolSetAttribute(pool, POOL_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX});
}

static int trim(const struct request *request) {
  void *pool;
  TRY(cu.cuDeviceGetDefaultMemPool(&pool, 0));
  return cu.cuMemPoolTrimTo(pool, 0);
}

/* absurd WAY: asks for as many bytes as a size can hold. */
static int absurd(const struct request *request) {
  struct request most = *request;
  struct holding it;
  most.numbers[0] = SIZE_MAX / MIB - 1;
  return take(&most, &it);
}

const struct command memory_commands[] = {
    {"take", take_one}, {"free", free_one}, {"fill", fill},     {"churn", churn},
    {"hoard", hoard},   {"trim", trim},     {"absurd", absurd}, {0},
};
