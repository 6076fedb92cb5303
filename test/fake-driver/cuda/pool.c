/* Stream-ordered allocation. A pool keeps what is freed until it is trimmed, or until a synchronisation finds it
 * over its release threshold. */
#include "driver.h"
#include "faults.h"

#define POOL_STEP (32 * MIB)

struct pool {
  struct object object;
  /* Null for the host's memory. */
  struct device *device;
  uint64_t reserved, used, threshold;
  /* The most in use since the last synchronisation. Until the host has seen a free finish, no trim releases it. */
  uint64_t unsettled;
};

struct pooled {
  struct object object;
  struct pool *pool;
  uint64_t address, bytes;
};

static void trim(struct pool *pool, uint64_t keep) {
  uint64_t least = round_up(keep > pool->unsettled ? keep : pool->unsettled, POOL_STEP);
  if (least >= pool->reserved) return;
  if (pool->device) return_memory(pool->device, pool->reserved - least);
  pool->reserved = least;
}

static void settle(struct pool *pool, uint64_t keep) {
  pool->unsettled = pool->used;
  trim(pool, keep);
}

void pools_see_synchronization(void) {
  EACH(struct pool, pool, POOL) settle(pool, pool->threshold);
}

int free_pooled(uint64_t address) {
  EACH(struct pooled, each, POOLED) {
    if (each->address != address) continue;
    each->pool->used -= each->bytes;
    if (each->pool->object.ended) settle(each->pool, 0);
    end(each);
    return SUCCESS;
  }
  return INVALID_VALUE;
}

static struct pool *new_pool(struct device *device) {
  struct pool *pool = create(POOL, sizeof *pool, NULL);
  pool->device = device;
  return pool;
}

static struct pool *default_pool(struct device *device) {
  return device->default_pool ? device->default_pool : (device->default_pool = new_pool(device));
}

static struct pool *current_pool(struct device *device) {
  return device->current_pool ? device->current_pool : default_pool(device);
}

static int allocate(uint64_t *address, size_t bytes, struct pool *pool, void *handle, bool per_thread) {
  struct stream *stream;
  TRY(use_stream(handle, per_thread, &stream));
  if (!address) return INVALID_VALUE;
  *address = 0;
  if (bytes == 0) return SUCCESS;
  struct device *device = stream->object.owner->device;
  if (!pool) pool = current_pool(device);
  if (stream->capture) {
    struct location location = {LOCATION_DEVICE, ordinal_of(pool->device ? pool->device : device)};
    struct alloc_node parameters = {.pool = {.type = ALLOCATION_PINNED, .location = location}, .bytes = bytes};
    struct node *node;
    TRY(add_alloc_node(stream->capture, &parameters, &node));
    *address = parameters.address;
    return SUCCESS;
  }
  if (bytes > device->gpu->total) return OUT_OF_MEMORY;
  bytes = round_up(bytes, 512);
  uint64_t needed = round_up(pool->used + bytes, POOL_STEP);
  if (needed > pool->reserved) {
    if (pool->device) TRY(take_memory(pool->device, needed - pool->reserved));
    pool->reserved = needed;
  }
  pool->used += bytes;
  if (pool->used > pool->unsettled) pool->unsettled = pool->used;
  struct pooled *pooled = create(POOLED, sizeof *pooled, NULL);
  *pooled = (struct pooled){pooled->object, pool, *address = new_address(bytes), bytes};
  return SUCCESS;
}

static int release(uint64_t address, void *handle, bool per_thread) {
  struct stream *stream;
  struct node *node;
  TRY(use_stream(handle, per_thread, &stream));
  if (address == 0) return SUCCESS;
  return stream->capture ? add_free_node(stream->capture, address, &node) : free_address(address);
}

static int create_pool(void **pool, const struct pool_properties *properties) {
  struct device *device = NULL;
  if (!pool || !properties) return INVALID_VALUE;
  if (properties->location.type == LOCATION_DEVICE) TRY(find_device(properties->location.id, &device));
  else if (properties->type == ALLOCATION_MANAGED) TRY(find_device(0, &device));
  *pool = new_pool(device);
  return SUCCESS;
}

/* Managed memory is taken to lie on the first GPU. */
static int get_managed_pool(void **pool, int type) {
  static void *managed;
  if (type != ALLOCATION_MANAGED) return INVALID_VALUE;
  if (!managed) TRY(create_pool(&managed, &(struct pool_properties){.type = type}));
  *pool = managed;
  return SUCCESS;
}

/* What is still allocated from it stays until it is freed. */
static int destroy(struct pool *pool) {
  if (pool->device && pool == pool->device->default_pool) return INVALID_VALUE;
  if (pool->device && pool == pool->device->current_pool) pool->device->current_pool = NULL;
  settle(pool, 0);
  end(pool);
  return SUCCESS;
}

static int get_pool(void **pool, int ordinal, struct pool *(*which)(struct device *)) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  *pool = which(device);
  return SUCCESS;
}

static int set_pool(int ordinal, struct pool *pool) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  if (pool->device != device) return INVALID_VALUE;
  device->current_pool = pool;
  return SUCCESS;
}

static int get_attribute(const struct pool *pool, int attribute, uint64_t *value) {
  TRY(fault_in("cuMemPoolGetAttribute"));
  if (attribute == POOL_RESERVED) *value = pool->reserved;
  else if (attribute == POOL_USED) *value = pool->used;
  else if (attribute == POOL_RELEASE_THRESHOLD) *value = pool->threshold;
  else return INVALID_VALUE;
  return SUCCESS;
}

static int set_attribute(struct pool *pool, int attribute, const uint64_t *value) {
  if (attribute != POOL_RELEASE_THRESHOLD) return INVALID_VALUE;
  pool->threshold = *value;
  return SUCCESS;
}

static int trim_to(struct pool *pool, size_t keep) {
  TRY(check_unsafe_call());
  trim(pool, keep);
  return SUCCESS;
}

STREAM_API(cuMemAllocAsync, (uint64_t *address, size_t bytes, void *stream), allocate(address, bytes, NULL, stream, per_thread))
STREAM_API(cuMemAllocFromPoolAsync, (uint64_t *address, size_t bytes, void *pool, void *stream),
           allocate(address, bytes, alive(pool, POOL), stream, per_thread))
STREAM_API(cuMemFreeAsync, (uint64_t address, void *stream), release(address, stream, per_thread))
API(cuMemPoolCreate, (void **pool, const struct pool_properties *properties), create_pool(pool, properties))
API(cuMemPoolDestroy, (void *pool), destroy(alive(pool, POOL)))
API(cuMemPoolTrimTo, (void *pool, size_t keep), trim_to(alive(pool, POOL), keep))
API(cuMemPoolGetAttribute, (void *pool, int attribute, void *value), get_attribute(alive(pool, POOL), attribute, value))
API(cuMemPoolSetAttribute, (void *pool, int attribute, void *value), set_attribute(alive(pool, POOL), attribute, value))
API(cuDeviceGetDefaultMemPool, (void **pool, int device), get_pool(pool, device, default_pool))
API(cuDeviceGetMemPool, (void **pool, int device), get_pool(pool, device, current_pool))
API(cuMemGetDefaultMemPool, (void **pool, struct location *location, int type), get_managed_pool(pool, type))
API(cuMemGetMemPool, (void **pool, struct location *location, int type), get_managed_pool(pool, type))
API(cuDeviceSetMemPool, (int device, void *pool), set_pool(device, alive(pool, POOL)))
