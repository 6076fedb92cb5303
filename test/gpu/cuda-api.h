/* The CUDA driver's functions that the tests' programs call, so that they need no toolkit to build. */
#ifndef CUDA_API_H
#define CUDA_API_H

#include "../fake-driver/cuda/abi.h"

#define LAUNCH_SHAPE unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned

/* Each has its symbol, a CUDA version for which cuGetProcAddress gives that symbol, and its parameters.
 * Those under STREAM also have a `_ptsz` variant. */
#define CUDA_FUNCTIONS(PLAIN, STREAM)                                                                         \
  PLAIN(cuInit, 13000, (unsigned))                                                                            \
  PLAIN(cuDriverGetVersion, 13000, (int *))                                                                   \
  PLAIN(cuDeviceGetName, 13000, (char *, int, int))                                                           \
  PLAIN(cuDeviceTotalMem_v2, 13000, (size_t *, int))                                                          \
  PLAIN(cuMemGetInfo_v2, 13000, (size_t *, size_t *))                                                         \
  PLAIN(cuDeviceTotalMem, 2000, (unsigned *, int))                                                            \
  PLAIN(cuMemGetInfo, 2000, (unsigned *, unsigned *))                                                         \
  PLAIN(cuCtxCreate, 2000, (void **, unsigned, int))                                                          \
  PLAIN(cuGLCtxCreate_v2, 13000, (void **, unsigned, int))                                                    \
  PLAIN(cuCtxAttach, 13000, (void **, unsigned))                                                              \
  PLAIN(cuCtxDetach, 13000, (void *))                                                                         \
  PLAIN(cuCtxSetLimit, 13000, (int, size_t))                                                                  \
  PLAIN(cuDeviceGetDevResource, 13000, (int, void *, int))                                                    \
  PLAIN(cuDevResourceGenerateDesc, 13000, (void **, void *, unsigned))                                        \
  PLAIN(cuGreenCtxCreate, 13000, (void **, void *, int, unsigned))                                            \
  PLAIN(cuGreenCtxDestroy, 13000, (void *))                                                                   \
  PLAIN(cuDevicePrimaryCtxRetain, 13000, (void **, int))                                                      \
  PLAIN(cuDevicePrimaryCtxRelease_v2, 13000, (int))                                                           \
  PLAIN(cuDevicePrimaryCtxReset_v2, 13000, (int))                                                             \
  PLAIN(cuCtxCreate_v2, 11000, (void **, unsigned, int))                                                      \
  PLAIN(cuCtxCreate_v3, 12000, (void **, void *, int, unsigned, int))                                         \
  PLAIN(cuCtxCreate_v4, 13000, (void **, void *, unsigned, int))                                              \
  PLAIN(cuCtxDestroy_v2, 13000, (void *))                                                                     \
  PLAIN(cuCtxSetCurrent, 13000, (void *))                                                                     \
  PLAIN(cuCtxSynchronize, 12000, (void))                                                                      \
  PLAIN(cuMemAlloc_v2, 13000, (uint64_t *, size_t))                                                           \
  PLAIN(cuMemAllocPitch_v2, 13000, (uint64_t *, size_t *, size_t, size_t, unsigned))                          \
  PLAIN(cuMemAllocManaged, 13000, (uint64_t *, size_t, unsigned))                                             \
  PLAIN(cuMemFree_v2, 13000, (uint64_t))                                                                      \
  PLAIN(cuMemAlloc, 2000, (unsigned *, unsigned))                                                             \
  PLAIN(cuMemAllocPitch, 2000, (unsigned *, unsigned *, unsigned, unsigned, unsigned))                        \
  PLAIN(cuMemFree, 2000, (unsigned))                                                                          \
  PLAIN(cuArrayCreate, 2000, (void **, const struct array_2d_v1 *))                                           \
  PLAIN(cuArray3DCreate, 2000, (void **, const struct array_3d_v1 *))                                         \
  PLAIN(cuArrayCreate_v2, 13000, (void **, const struct array_2d *))                                          \
  PLAIN(cuArray3DCreate_v2, 13000, (void **, const struct array_3d *))                                        \
  PLAIN(cuArrayDestroy, 13000, (void *))                                                                      \
  PLAIN(cuMipmappedArrayCreate, 13000, (void **, const struct array_3d *, unsigned))                          \
  PLAIN(cuMipmappedArrayDestroy, 13000, (void *))                                                             \
  PLAIN(cuMemCreate, 13000, (uint64_t *, size_t, const struct allocation_properties *, uint64_t))             \
  PLAIN(cuMemRelease, 13000, (uint64_t))                                                                      \
  PLAIN(cuMemAddressReserve, 13000, (uint64_t *, size_t, size_t, uint64_t, uint64_t))                         \
  PLAIN(cuMemMap, 13000, (uint64_t, size_t, size_t, uint64_t, uint64_t))                                      \
  PLAIN(cuMemUnmap, 13000, (uint64_t, size_t))                                                                \
  PLAIN(cuMemRetainAllocationHandle, 13000, (uint64_t *, void *))                                             \
  STREAM(cuMemAllocAsync, 13000, (uint64_t *, size_t, void *))                                                \
  STREAM(cuMemAllocFromPoolAsync, 13000, (uint64_t *, size_t, void *, void *))                                \
  STREAM(cuMemFreeAsync, 13000, (uint64_t, void *))                                                           \
  PLAIN(cuMemPoolCreate, 13000, (void **, const struct pool_properties *))                                    \
  PLAIN(cuMemGetDefaultMemPool, 13000, (void **, struct location *, int))                                     \
  PLAIN(cuMemGetMemPool, 13000, (void **, struct location *, int))                                            \
  PLAIN(cuMemPoolDestroy, 13000, (void *))                                                                    \
  PLAIN(cuMemPoolTrimTo, 13000, (void *, size_t))                                                             \
  PLAIN(cuMemPoolSetAttribute, 13000, (void *, int, void *))                                                  \
  PLAIN(cuDeviceGetDefaultMemPool, 13000, (void **, int))                                                     \
  PLAIN(cuDeviceGraphMemTrim, 13000, (int))                                                                   \
  PLAIN(cuGraphCreate, 13000, (void **, unsigned))                                                            \
  PLAIN(cuGraphDestroy, 13000, (void *))                                                                      \
  PLAIN(cuGraphAddMemAllocNode, 13000, (void **, void *, void *, size_t, struct alloc_node *))                \
  PLAIN(cuGraphAddNode_v2, 13000, (void **, void *, void *, void *, size_t, struct any_node *))               \
  PLAIN(cuGraphGetNodes, 13000, (void *, void **, size_t *))                                                  \
  PLAIN(cuGraphInstantiate_v2, 11000, (void **, void *, void **, char *, size_t))                             \
  PLAIN(cuGraphInstantiateWithFlags, 13000, (void **, void *, uint64_t))                                      \
  STREAM(cuGraphInstantiateWithParams, 13000, (void **, void *, struct instantiation *))                      \
  PLAIN(cuGraphExecDestroy, 13000, (void *))                                                                  \
  STREAM(cuGraphUpload, 13000, (void *, void *))                                                              \
  STREAM(cuGraphLaunch, 13000, (void *, void *))                                                              \
  PLAIN(cuStreamCreate, 13000, (void **, unsigned))                                                           \
  PLAIN(cuStreamDestroy_v2, 13000, (void *))                                                                  \
  STREAM(cuStreamQuery, 13000, (void *))                                                                      \
  STREAM(cuStreamSynchronize, 13000, (void *))                                                                \
  STREAM(cuStreamWaitEvent, 13000, (void *, void *, unsigned))                                                \
  STREAM(cuStreamBeginCapture_v2, 13000, (void *, int))                                                       \
  STREAM(cuStreamEndCapture, 13000, (void *, void **))                                                        \
  PLAIN(cuEventCreate, 13000, (void **, unsigned))                                                            \
  STREAM(cuEventRecord, 13000, (void *, void *))                                                              \
  PLAIN(cuModuleLoadData, 13000, (void **, const void *))                                                     \
  PLAIN(cuModuleGetFunction, 13000, (void **, void *, const char *))                                          \
  PLAIN(cuLibraryLoadData, 13000, (void **, const void *, void *, void *, unsigned, void *, void *, unsigned))\
  PLAIN(cuLibraryGetKernel, 13000, (void **, void *, const char *))                                           \
  PLAIN(cuKernelGetFunction, 13000, (void **, void *))                                                        \
  PLAIN(cuLibraryUnload, 13000, (void *))                                                                     \
  PLAIN(cuParamSeti, 13000, (void *, int, unsigned))                                                          \
  STREAM(cuLaunchKernel, 13000, (void *, LAUNCH_SHAPE, void *, void **, void **))                             \
  STREAM(cuLaunchKernelEx, 13000, (const struct launch_config *, void *, void **, void **))                   \
  STREAM(cuLaunchCooperativeKernel, 13000, (void *, LAUNCH_SHAPE, void *, void **))                           \
  PLAIN(cuLaunchCooperativeKernelMultiDevice, 13000, (struct device_launch *, unsigned, unsigned))            \
  PLAIN(cuLaunch, 13000, (void *))                                                                            \
  PLAIN(cuLaunchGrid, 13000, (void *, int, int))                                                              \
  PLAIN(cuLaunchGridAsync, 13000, (void *, int, int, void *))

#define DECLARE(name, version, parameters) int name parameters;
#define DECLARE_BOTH(name, version, parameters) int name parameters, name##_ptsz parameters;
CUDA_FUNCTIONS(DECLARE, DECLARE_BOTH)

#endif
