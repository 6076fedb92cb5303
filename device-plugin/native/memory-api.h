/* The functions of the driver that concern memory. Include cuda-api.h instead. */
#ifndef MEMORY_API_H
#define MEMORY_API_H

struct array_descriptor {
  size_t width, height;
  unsigned format, channels;
};

struct array_3d_descriptor {
  size_t width, height, depth;
  unsigned format, channels, flags;
};

/* The functions from before CUDA 3.2, which have no suffix, take sizes and device pointers of 32 bits. */
struct array_descriptor_v1 {
  unsigned width, height, format, channels;
};

struct array_3d_descriptor_v1 {
  unsigned width, height, depth, format, channels, flags;
};

/* How the properties of both an allocation and a pool begin. */
struct placement {
  int type, handle_types, location_type, location_id;
};

struct alloc_node {
  struct placement placement;
  char other_pool_properties[72];
  const void *access;
  size_t access_count, bytes;
  handle pointer;
};

#define WRAPPED_FOR_MEMORY(X)                                                                                \
  X(cuDeviceTotalMem, unsigned *, int)                                                                       \
  X(cuDeviceTotalMem_v2, size_t *, int)                                                                      \
  X(cuMemGetInfo, unsigned *, unsigned *)                                                                    \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                                     \
  X(cuCtxCreate, handle *, unsigned, int)                                                                    \
  X(cuCtxCreate_v2, handle *, unsigned, int)                                                                 \
  X(cuCtxCreate_v3, handle *, void *, int, unsigned, int)                                                    \
  X(cuCtxCreate_v4, handle *, void *, unsigned, int)                                                         \
  X(cuGLCtxCreate, handle *, unsigned, int)                                                                  \
  X(cuGLCtxCreate_v2, handle *, unsigned, int)                                                               \
  X(cuVDPAUCtxCreate, handle *, unsigned, int, unsigned, void *)                                             \
  X(cuVDPAUCtxCreate_v2, handle *, unsigned, int, unsigned, void *)                                          \
  X(cuCtxSetLimit, int, size_t)                                                                              \
  X(cuCtxDestroy, handle)                                                                                    \
  X(cuCtxDestroy_v2, handle)                                                                                 \
  X(cuCtxAttach, handle *, unsigned)                                                                         \
  X(cuCtxDetach, handle)                                                                                     \
  X(cuGreenCtxCreate, handle *, handle, int, unsigned)                                                       \
  X(cuGreenCtxDestroy, handle)                                                                               \
  X(cuDevicePrimaryCtxRetain, handle *, int)                                                                 \
  X(cuDevicePrimaryCtxRelease, int)                                                                          \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                                       \
  X(cuDevicePrimaryCtxReset, int)                                                                            \
  X(cuDevicePrimaryCtxReset_v2, int)                                                                         \
  X(cuMemAlloc, unsigned *, unsigned)                                                                        \
  X(cuMemAlloc_v2, handle *, size_t)                                                                         \
  X(cuMemAllocPitch, unsigned *, unsigned *, unsigned, unsigned, unsigned)                                   \
  X(cuMemAllocPitch_v2, handle *, size_t *, size_t, size_t, unsigned)                                        \
  X(cuMemAllocManaged, handle *, size_t, unsigned)                                                           \
  X(cuMemFree, unsigned)                                                                                     \
  X(cuMemFree_v2, handle)                                                                                    \
  WITH_PTSZ(X, cuMemFreeAsync, handle, handle)                                                               \
  X(cuArrayCreate, handle *, const struct array_descriptor_v1 *)                                             \
  X(cuArrayCreate_v2, handle *, const struct array_descriptor *)                                             \
  X(cuArray3DCreate, handle *, const struct array_3d_descriptor_v1 *)                                        \
  X(cuArray3DCreate_v2, handle *, const struct array_3d_descriptor *)                                        \
  X(cuArrayDestroy, handle)                                                                                  \
  X(cuMipmappedArrayCreate, handle *, const struct array_3d_descriptor *, unsigned)                          \
  X(cuMipmappedArrayDestroy, handle)                                                                         \
  X(cuMemCreate, handle *, size_t, const struct placement *, uint64_t)                                       \
  X(cuMemRelease, handle)                                                                                    \
  X(cuMemRetainAllocationHandle, handle *, void *)                                                           \
  X(cuMemMap, handle, size_t, size_t, handle, uint64_t)                                                      \
  X(cuMemUnmap, handle, size_t)                                                                              \
  X(cuMemPoolCreate, handle *, const struct placement *)                                                     \
  X(cuMemGetDefaultMemPool, handle *, void *, int)                                                           \
  X(cuMemGetMemPool, handle *, void *, int)                                                                  \
  X(cuMemPoolDestroy, handle)                                                                                \
  X(cuMemPoolTrimTo, handle, size_t)                                                                         \
  WITH_PTSZ(X, cuMemAllocAsync, handle *, size_t, handle)                                                    \
  WITH_PTSZ(X, cuMemAllocFromPoolAsync, handle *, size_t, handle, handle)                                    \
  X(cuGraphInstantiate, handle *, handle, handle *, char *, size_t)                                          \
  X(cuGraphInstantiate_v2, handle *, handle, handle *, char *, size_t)                                       \
  X(cuGraphInstantiateWithFlags, handle *, handle, uint64_t)                                                 \
  WITH_PTSZ(X, cuGraphInstantiateWithParams, handle *, handle, void *)                                       \
  X(cuGraphExecDestroy, handle)                                                                              \
  X(cuDeviceGraphMemTrim, int)                                                                               \
  WITH_PTSZ(X, cuGraphUpload, handle, handle)

#define CALLED_FOR_MEMORY(X)                                                                                 \
  X(cuDeviceGetUuid, unsigned char *, int)                                                                   \
  X(cuDeviceGetAttribute, int *, int, int)                                                                   \
  X(cuCtxGetLimit, size_t *, int)                                                                            \
  X(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                                                      \
  X(cuDeviceGetMemPool, handle *, int)                                                                       \
  X(cuDeviceGetDefaultMemPool, handle *, int)                                                                \
  X(cuMemPoolGetAttribute, handle, int, uint64_t *)                                                          \
  X(cuGraphGetNodes, handle, handle *, size_t *)                                                             \
  X(cuGraphNodeGetType, handle, int *)                                                                       \
  X(cuGraphChildGraphNodeGetGraph, handle, handle *)                                                         \
  X(cuGraphMemAllocNodeGetParams, handle, struct alloc_node *)                                               \
  X(cuDeviceGetGraphMemAttribute, int, int, uint64_t *)

#endif
