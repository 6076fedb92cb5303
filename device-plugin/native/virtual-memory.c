/* Virtual memory management. Physical memory lasts until it is both released and unmapped, and outlives contexts. */
#include <pthread.h>

#include "memory.h"
#include "usage-file.h"

/* Held across the driver's calls, so that a reused handle or address is never mistaken for the old one. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void refer(handle physical, int change) {
  struct holding holding;
  if (!holdings_take(PHYSICAL, physical, &holding)) return;
  holding.count += (uint64_t)change;
  if (holding.count > 0) holdings_put(holding);
  else usage_file_release(holding.charged);
}

static CUresult unlock_with(CUresult result) {
  pthread_mutex_unlock(&mutex);
  return result;
}

CUresult cuMemCreate(handle *physical, size_t bytes, const struct placement *placement, uint64_t flags) {
  REQUIRE_SHARE();
  uint64_t charge = placement && placement->location_type == LOCATION_DEVICE ? bytes : 0;
  if (!memory_charge(charge)) return CUDA_ERROR_OUT_OF_MEMORY;
  pthread_mutex_lock(&mutex);
  CUresult result = REAL(cuMemCreate, physical, bytes, placement, flags);
  if (result != CUDA_SUCCESS) usage_file_release(charge);
  else holdings_put((struct holding){.kind = PHYSICAL, .key = *physical, .charged = charge, .count = 1});
  return unlock_with(result);
}

CUresult cuMemRetainAllocationHandle(handle *physical, void *address) {
  REQUIRE_SHARE();
  pthread_mutex_lock(&mutex);
  CUresult result = REAL(cuMemRetainAllocationHandle, physical, address);
  if (result == CUDA_SUCCESS) refer(*physical, 1);
  return unlock_with(result);
}

CUresult cuMemRelease(handle physical) {
  REQUIRE_SHARE();
  pthread_mutex_lock(&mutex);
  CUresult result = REAL(cuMemRelease, physical);
  if (result == CUDA_SUCCESS) refer(physical, -1);
  return unlock_with(result);
}

CUresult cuMemMap(handle address, size_t bytes, size_t offset, handle physical, uint64_t flags) {
  REQUIRE_SHARE();
  pthread_mutex_lock(&mutex);
  CUresult result = REAL(cuMemMap, address, bytes, offset, physical, flags);
  if (result == CUDA_SUCCESS) {
    refer(physical, 1);
    holdings_put((struct holding){.kind = MAPPING, .key = address, .count = bytes, .target = physical});
  }
  return unlock_with(result);
}

/* One call may undo a row of mappings. */
CUresult cuMemUnmap(handle address, size_t bytes) {
  REQUIRE_SHARE();
  pthread_mutex_lock(&mutex);
  CUresult result = REAL(cuMemUnmap, address, bytes);
  struct holding mapping;
  for (handle at = address; result == CUDA_SUCCESS && at < address + bytes; at += mapping.count) {
    if (!holdings_take(MAPPING, at, &mapping)) break;
    refer(mapping.target, -1);
  }
  return unlock_with(result);
}
