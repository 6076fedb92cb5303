#include "caches.h"

#include <pthread.h>
#include <stdlib.h>

#include "driver.h"
#include "holdings.h"
#include "overhead.h"
#include "usage-file.h"

enum { POOL_RESERVED = 5, POOL_USED = 7, GRAPH_RESERVED = 2 };

struct cache {
  handle key;
  uint64_t charged, loans;
  bool removed;
  struct cache *next;
};

static struct cache *caches;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct cache **link_to(handle key) {
  struct cache **link = &caches;
  while (*link && (*link)->key != key) link = &(*link)->next;
  return link;
}

/* If the driver does not answer, all that is charged is taken to be there still. */
static uint64_t attribute(const struct cache *cache, int pool_attribute) {
  uint64_t bytes = 0;
  int mode = relax_capture_mode();
  CUresult result = cache->key == GRAPH_MEMORY ? REAL(cuDeviceGetGraphMemAttribute, THE_DEVICE, GRAPH_RESERVED, &bytes)
                                               : REAL(cuMemPoolGetAttribute, cache->key, pool_attribute, &bytes);
  restore_capture_mode(mode);
  return result == CUDA_SUCCESS ? bytes : cache->charged;
}

/* Makes the charge what the cache has reserved, and says whether that fits. */
static bool settle(struct cache *cache) {
  uint64_t before = cache->charged;
  cache->charged = attribute(cache, POOL_RESERVED);
  if (cache->charged > before) return charge_taken(cache->charged - before);
  usage_file_release(before - cache->charged);
  return true;
}

static bool grow_to(struct cache *cache, uint64_t bytes) {
  if (bytes <= cache->charged) return true;
  if (!charge_ahead(bytes - cache->charged)) return false;
  cache->charged = bytes;
  return true;
}

void cache_add(handle key) {
  pthread_mutex_lock(&mutex);
  struct cache **link = link_to(key);
  if (!*link && (*link = calloc(1, sizeof **link))) (*link)->key = key;
  pthread_mutex_unlock(&mutex);
}

static void free_if_done(struct cache *cache) {
  if (!cache->removed || cache->loans > 0) return;
  usage_file_release(cache->charged);
  free(cache);
}

void cache_remove(handle key) {
  pthread_mutex_lock(&mutex);
  struct cache **link = link_to(key), *cache = *link;
  if (cache) {
    *link = cache->next;
    cache->removed = true;
    free_if_done(cache);
  }
  pthread_mutex_unlock(&mutex);
}

void cache_lend(handle key, handle pointer) {
  pthread_mutex_lock(&mutex);
  struct cache *cache = *link_to(key);
  if (cache) {
    cache->loans++;
    holdings_put((struct holding){.kind = POINTER, .key = pointer, .target = (handle)cache});
  }
  pthread_mutex_unlock(&mutex);
}

void cache_take_back(handle lender) {
  struct cache *cache = (struct cache *)lender;
  pthread_mutex_lock(&mutex);
  cache->loans--;
  free_if_done(cache);
  pthread_mutex_unlock(&mutex);
}

bool cache_is_counted(handle key) {
  pthread_mutex_lock(&mutex);
  bool counted = *link_to(key);
  pthread_mutex_unlock(&mutex);
  return counted;
}

bool cache_begin(handle key, uint64_t bytes) {
  pthread_mutex_lock(&mutex);
  struct cache *cache = *link_to(key);
  /* Graphs that run in turn share their memory, so none of it counts as taken. */
  uint64_t taken = !cache || key == GRAPH_MEMORY ? 0 : attribute(cache, POOL_USED);
  uint64_t least = taken + bytes < taken ? UINT64_MAX : taken + bytes;
  if (cache && grow_to(cache, least)) return true;
  pthread_mutex_unlock(&mutex);
  return false;
}

bool cache_end(handle key) {
  bool fits = settle(*link_to(key));
  pthread_mutex_unlock(&mutex);
  return fits;
}

static bool settle_all(bool trim) {
  bool shrunk = false;
  pthread_mutex_lock(&mutex);
  for (struct cache *cache = caches; cache; cache = cache->next) {
    uint64_t before = cache->charged;
    if (trim) {
      int mode = relax_capture_mode();
      if (cache->key == GRAPH_MEMORY) REAL(cuDeviceGraphMemTrim, THE_DEVICE);
      else REAL(cuMemPoolTrimTo, cache->key, 0);
      restore_capture_mode(mode);
    }
    settle(cache);
    shrunk |= cache->charged < before;
  }
  pthread_mutex_unlock(&mutex);
  return shrunk;
}

void caches_refresh(void) { settle_all(false); }

bool caches_trim(void) { return settle_all(true); }

void caches_trim_after(handle stream) {
  int mode = relax_capture_mode();
  REAL(cuStreamSynchronize, stream);
  restore_capture_mode(mode);
  caches_trim();
}
