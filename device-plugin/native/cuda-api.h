/* The part of the CUDA driver API that the stand-in wraps or calls, as laid out on 64-bit Linux. */
#ifndef CUDA_API_H
#define CUDA_API_H

#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
enum {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_NOT_INITIALIZED = 3,
  CUDA_ERROR_NOT_READY = 600,
  CUDA_ERROR_NOT_PERMITTED = 800,
  CUDA_ERROR_NOT_SUPPORTED = 801,
};

/* Device pointers, and the handles that only the driver looks into. */
typedef uint64_t handle;
enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2 };
enum { LOCATION_DEVICE = 1, ALLOCATION_MANAGED = 2 };
/* A container with a share sees one GPU. */
enum { THE_DEVICE = 0 };

/* A _ptsz function takes stream 0 for the thread's own stream, where its twin takes it for the legacy one. */
#define WITH_PTSZ(X, name, ...) X(name, __VA_ARGS__) X(name##_ptsz, __VA_ARGS__)

#include "memory-api.h"
#include "work-api.h"

#define WRAPPED_FUNCTIONS(X)                                                                                 \
  X(cuInit, unsigned)                                                                                        \
  X(cuGetProcAddress, const char *, void **, int, uint64_t)                                                  \
  X(cuGetProcAddress_v2, const char *, void **, int, uint64_t, int *)                                        \
  WRAPPED_FOR_MEMORY(X)                                                                                      \
  WRAPPED_FOR_WORK(X)

#define CALLED_FUNCTIONS(X) CALLED_FOR_MEMORY(X) CALLED_FOR_WORK(X)

/* Nothing else is exported. The loader finds the rest in the real driver, on which the stand-in depends. */
#define EXPORT(name, ...) __attribute__((visibility("default"))) CUresult name(__VA_ARGS__);
WRAPPED_FUNCTIONS(EXPORT)

#endif
