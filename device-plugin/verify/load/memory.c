/* The paths by which a program gets GPU memory. */
#include <stdio.h>
#include <string.h>

#include "commands.h"
#include "driver.h"

enum { MOST_PIECES = 256, ROW_BYTES = 65536 };
enum { FORMAT_FLOAT = 0x20, ATTACH_GLOBAL = 1 };
static const struct placement PINNED_ON_GPU = {.type = 1, .location_type = 1};

struct piece {
  const struct path *path;
  /* `source` is the pool or the graph that it came from. */
  handle memory, source;
};

static int plain(struct piece *it, size_t bytes) { return CALL(cuMemAlloc, &it->memory, bytes); }

static int pitched(struct piece *it, size_t bytes) {
  size_t pitch;
  return CALL(cuMemAllocPitch, &it->memory, &pitch, ROW_BYTES, bytes / ROW_BYTES, 4);
}

/* It is never touched, so it pushes nothing else off the GPU. */
static int managed(struct piece *it, size_t bytes) { return CALL(cuMemAllocManaged, &it->memory, bytes, ATTACH_GLOBAL); }

static void free_linear(const struct piece *it) { MUST(cuMemFree, it->memory); }

static int array(struct piece *it, size_t bytes) {
  struct array_2d shape = {ROW_BYTES / 16, bytes / ROW_BYTES, FORMAT_FLOAT, 4};
  return CALL(cuArrayCreate, &it->memory, &shape);
}

/* Each slice is one MiB. */
static struct array_3d volume_of(size_t bytes) { return (struct array_3d){256, 256, bytes / MIB, FORMAT_FLOAT, 4, 0}; }

static int array_3d(struct piece *it, size_t bytes) {
  struct array_3d shape = volume_of(bytes);
  return CALL(cuArray3DCreate, &it->memory, &shape);
}

static void free_array(const struct piece *it) { MUST(cuArrayDestroy, it->memory); }

static int mipmap(struct piece *it, size_t bytes) {
  struct array_3d shape = volume_of(bytes);
  return CALL(cuMipmappedArrayCreate, &it->memory, &shape, 1);
}

static void free_mipmap(const struct piece *it) { MUST(cuMipmappedArrayDestroy, it->memory); }

static int physical(struct piece *it, size_t bytes) { return CALL(cuMemCreate, &it->memory, bytes, &PINNED_ON_GPU, 0); }

static void free_physical(const struct piece *it) { MUST(cuMemRelease, it->memory); }

static int async(struct piece *it, size_t bytes) { return CALL(cuMemAllocAsync, &it->memory, bytes, own_stream); }

static void free_async(const struct piece *it) {
  MUST(cuMemFreeAsync, it->memory, own_stream);
  MUST(cuStreamSynchronize, own_stream);
}

static int pool(struct piece *it, size_t bytes) {
  int result = CALL(cuMemPoolCreate, &it->source, &PINNED_ON_GPU);
  if (result != SUCCESS) return result;
  result = CALL(cuMemAllocFromPoolAsync, &it->memory, bytes, it->source, own_stream);
  if (result != SUCCESS) MUST(cuMemPoolDestroy, it->source);
  return result;
}

static void free_pool(const struct piece *it) {
  free_async(it);
  MUST(cuMemPoolDestroy, it->source);
}

/* A graph's allocation gets its memory at the launch. */
static int graph(struct piece *it, size_t bytes) {
  handle captured = 0;
  MUST(cuStreamBeginCapture, own_stream, CAPTURE_GLOBAL);
  int result = async(it, bytes), ended = CALL(cuStreamEndCapture, own_stream, &captured);
  if (result == SUCCESS) result = ended;
  if (result == SUCCESS) result = CALL(cuGraphInstantiateWithFlags, &it->source, captured, 0);
  if (result == SUCCESS) {
    result = CALL(cuGraphLaunch, it->source, own_stream);
    if (result != SUCCESS) MUST(cuGraphExecDestroy, it->source);
  }
  MUST(cuStreamSynchronize, own_stream);
  if (captured) MUST(cuGraphDestroy, captured);
  return result;
}

static void free_graph(const struct piece *it) {
  free_async(it);
  MUST(cuGraphExecDestroy, it->source);
  MUST(cuDeviceGraphMemTrim, 0);
}

static const struct path {
  const char *name;
  int (*take)(struct piece *, size_t bytes);
  void (*free)(const struct piece *);
} paths[] = {
    {"cuMemAlloc", plain, free_linear},
    {"cuMemAllocPitch", pitched, free_linear},
    {"cuMemAllocManaged", managed, free_linear},
    {"cuArrayCreate", array, free_array},
    {"cuArray3DCreate", array_3d, free_array},
    {"cuMipmappedArrayCreate", mipmap, free_mipmap},
    {"cuMemCreate", physical, free_physical},
    {"cuMemAllocAsync", async, free_async},
    {"cuMemAllocFromPoolAsync", pool, free_pool},
    {"cuGraphLaunch", graph, free_graph},
    {0},
};

static struct piece pieces[MOST_PIECES];
static unsigned held;

/* `take PATH MIB COUNT` takes pieces until it has COUNT more, or one is refused. */
void take_memory(const char *arguments) {
  char name[32];
  unsigned mib, count, taken = 0;
  if (sscanf(arguments, "%31s %u %u", name, &mib, &count) != 3 || count > MOST_PIECES - held)
    fail("cannot take%s", arguments);
  const struct path *path = paths;
  while (path->name && strcmp(path->name, name) != 0) path++;
  if (!path->name) fail("there is no allocation path %s", name);

  int result = SUCCESS;
  for (; taken < count; taken++, held++) {
    pieces[held] = (struct piece){.path = path};
    if ((result = path->take(&pieces[held], mib * MIB)) != SUCCESS) break;
  }
  printf("{\"mib\": %u, \"result\": %d}\n", taken * mib, result);
}

void release_memory(const char *arguments) {
  (void)arguments;
  for (; held > 0; held--) pieces[held - 1].path->free(&pieces[held - 1]);
  puts("{}");
}

void print_free_memory(const char *arguments) {
  (void)arguments;
  size_t available, total;
  MUST(cuMemGetInfo, &available, &total);
  printf("{\"mib\": %zu}\n", available / MIB);
}
