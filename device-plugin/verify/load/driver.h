/* The part of the CUDA driver API that the load calls, as laid out on 64-bit Linux. */
#ifndef DRIVER_H
#define DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Device pointers, and the handles that only the driver looks into. */
typedef uint64_t handle;

enum { SUCCESS = 0, NOT_READY = 600, NOT_SUPPORTED = 801 };
enum { CAPTURE_GLOBAL = 0 };
#define MIB ((size_t)1 << 20)

struct array_2d {
  size_t width, height;
  unsigned format, channels;
};

struct array_3d {
  size_t width, height, depth;
  unsigned format, channels, flags;
};

/* The properties of a pool. Those of an allocation begin the same, and are shorter. */
struct placement {
  int type, handle_types, location_type, location_id;
  char reserved[72];
};

#define DRIVER_FUNCTIONS(X)                                                                                  \
  X(cuInit, unsigned)                                                                                        \
  X(cuGetErrorName, int, const char **)                                                                      \
  X(cuDeviceGetUuid, unsigned char *, int)                                                                   \
  X(cuDevicePrimaryCtxRetain, handle *, int)                                                                 \
  X(cuCtxSetCurrent, handle)                                                                                 \
  X(cuCtxSynchronize, void)                                                                                  \
  X(cuModuleLoadData, handle *, const void *)                                                                \
  X(cuModuleGetFunction, handle *, handle, const char *)                                                     \
  X(cuLaunchKernel, handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, handle,    \
    void **, void **)                                                                                        \
  X(cuStreamCreate, handle *, unsigned)                                                                      \
  X(cuStreamSynchronize, handle)                                                                             \
  X(cuStreamBeginCapture, handle, int)                                                                       \
  X(cuStreamEndCapture, handle, handle *)                                                                    \
  X(cuEventCreate, handle *, unsigned)                                                                       \
  X(cuEventRecord, handle, handle)                                                                           \
  X(cuEventQuery, handle)                                                                                    \
  X(cuEventSynchronize, handle)                                                                              \
  X(cuGraphInstantiateWithFlags, handle *, handle, uint64_t)                                                 \
  X(cuGraphLaunch, handle, handle)                                                                           \
  X(cuGraphDestroy, handle)                                                                                  \
  X(cuGraphExecDestroy, handle)                                                                              \
  X(cuDeviceGraphMemTrim, int)                                                                               \
  X(cuMemcpyDtoH, void *, handle, size_t)                                                                    \
  X(cuMemGetInfo, size_t *, size_t *)                                                                        \
  X(cuMemAlloc, handle *, size_t)                                                                            \
  X(cuMemAllocPitch, handle *, size_t *, size_t, size_t, unsigned)                                           \
  X(cuMemAllocManaged, handle *, size_t, unsigned)                                                           \
  X(cuMemFree, handle)                                                                                       \
  X(cuArrayCreate, handle *, const struct array_2d *)                                                        \
  X(cuArray3DCreate, handle *, const struct array_3d *)                                                      \
  X(cuArrayDestroy, handle)                                                                                  \
  X(cuMipmappedArrayCreate, handle *, const struct array_3d *, unsigned)                                     \
  X(cuMipmappedArrayDestroy, handle)                                                                         \
  X(cuMemCreate, handle *, size_t, const struct placement *, uint64_t)                                       \
  X(cuMemRelease, handle)                                                                                    \
  X(cuMemAllocAsync, handle *, size_t, handle)                                                               \
  X(cuMemAllocFromPoolAsync, handle *, size_t, handle, handle)                                               \
  X(cuMemFreeAsync, handle, handle)                                                                          \
  X(cuMemPoolCreate, handle *, const struct placement *)                                                     \
  X(cuMemPoolDestroy, handle)

#define MEMBER(name, ...) int (*name)(__VA_ARGS__);
extern struct driver {
  DRIVER_FUNCTIONS(MEMBER)
} driver;

/* A function that this driver lacks is not supported. */
#define CALL(name, ...) (driver.name ? driver.name(__VA_ARGS__) : NOT_SUPPORTED)
/* Ends the process, with the cause on stderr, if the call fails. */
#define MUST(name, ...) check(#name, CALL(name, __VA_ARGS__))

void check(const char *name, int result);
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A non-blocking stream in the primary context of the first GPU. `driver_open` makes both. */
extern handle own_stream;
void driver_open(void);

#endif
