/* Plain, managed and pitched allocations. */
#include "memory.h"

/* The driver gives out whole pages of 2 MiB, and packs only what is at most half of one. */
static uint64_t rounded(uint64_t bytes) {
  uint64_t unit = bytes > 1 << 20 ? 2 << 20 : 512;
  return times(bytes / unit + (bytes % unit > 0), unit);
}

CUresult cuMemAlloc_v2(handle *pointer, size_t bytes) {
  RETURN_ALLOCATED(POINTER, pointer, rounded(bytes), cuMemAlloc_v2, pointer, bytes);
}

/* All of it may come to lie on the GPU. */
CUresult cuMemAllocManaged(handle *pointer, size_t bytes, unsigned flags) {
  RETURN_ALLOCATED(POINTER, pointer, rounded(bytes), cuMemAllocManaged, pointer, bytes, flags);
}

CUresult cuMemAlloc(unsigned *pointer, unsigned bytes) {
  REQUIRE_SHARE();
  if (!memory_charge(rounded(bytes))) return CUDA_ERROR_OUT_OF_MEMORY;
  CUresult result = REAL(cuMemAlloc, pointer, bytes);
  return memory_settle(result, POINTER, &(handle){result == CUDA_SUCCESS ? *pointer : 0}, rounded(bytes));
}

/* The padding is known only afterwards, and can be many times the width. */
#define PITCHED(suffix, address, size)                                                                       \
  CUresult cuMemAllocPitch##suffix(address *pointer, size *pitch, size width, size height, unsigned element) { \
    REQUIRE_SHARE();                                                                                         \
    uint64_t bare = times(width, height);                                                                    \
    if (!memory_charge(bare)) return CUDA_ERROR_OUT_OF_MEMORY;                                               \
    CUresult result = REAL(cuMemAllocPitch##suffix, pointer, pitch, width, height, element);                 \
    if (result != CUDA_SUCCESS) return memory_settle(result, POINTER, NULL, bare);                           \
    uint64_t padded = rounded(times(*pitch, height));                                                        \
    if (!memory_charge_taken(padded - bare)) {                                                               \
      REAL(cuMemFree##suffix, *pointer);                                                                     \
      *pointer = 0;                                                                                          \
      result = CUDA_ERROR_OUT_OF_MEMORY;                                                                     \
    }                                                                                                        \
    return memory_settle(result, POINTER, &(handle){*pointer}, padded);                                      \
  }
PITCHED(, unsigned, unsigned)
PITCHED(_v2, handle, size_t)

CUresult cuMemFree(unsigned pointer) { RETURN_FREED(POINTER, pointer, cuMemFree, pointer); }

CUresult cuMemFree_v2(handle pointer) { RETURN_FREED(POINTER, pointer, cuMemFree_v2, pointer); }

/* These take plain allocations too. What came from a pool stays charged until the pool shrinks. */
CUresult cuMemFreeAsync(handle pointer, handle stream) {
  RETURN_FREED(POINTER, pointer, cuMemFreeAsync, pointer, stream);
}

CUresult cuMemFreeAsync_ptsz(handle pointer, handle stream) {
  RETURN_FREED(POINTER, pointer, cuMemFreeAsync_ptsz, pointer, stream);
}
