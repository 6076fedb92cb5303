/* The functions of the driver that concern work and streams. Include cuda-api.h instead. */
#ifndef WORK_API_H
#define WORK_API_H

struct launch_config {
  unsigned grid[3], block[3], shared_bytes;
  handle stream;
};

struct device_launch {
  handle function;
  struct launch_config config;
  void **parameters;
};

#define KERNEL_PARAMETERS                                                                                    \
  handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,    \
      unsigned block_z, unsigned shared_bytes, handle stream, void **parameters

/* As _ptsz, for functions that take no stream. */
#define WITH_PTDS(X, name, ...) X(name, __VA_ARGS__) X(name##_ptds, __VA_ARGS__)

#define FILLS(X, bits, type)                                                                                 \
  X(cuMemsetD##bits, unsigned, type, unsigned)                                                               \
  X(cuMemsetD2D##bits, unsigned, unsigned, type, unsigned, unsigned)                                         \
  WITH_PTDS(X, cuMemsetD##bits##_v2, handle, type, size_t)                                                   \
  WITH_PTSZ(X, cuMemsetD##bits##Async, handle, type, size_t, handle)                                         \
  WITH_PTDS(X, cuMemsetD2D##bits##_v2, handle, size_t, type, size_t, size_t)                                 \
  WITH_PTSZ(X, cuMemsetD2D##bits##Async, handle, size_t, type, size_t, size_t, handle)

#define WRAPPED_FOR_WORK(X)                                                                                  \
  WITH_PTSZ(X, cuGraphLaunch, handle, handle)                                                                \
  WITH_PTSZ(X, cuLaunchKernel, KERNEL_PARAMETERS, void **)                                                   \
  WITH_PTSZ(X, cuLaunchKernelEx, const struct launch_config *, handle, void **, void **)                     \
  WITH_PTSZ(X, cuLaunchCooperativeKernel, KERNEL_PARAMETERS)                                                 \
  X(cuLaunchCooperativeKernelMultiDevice, struct device_launch *, unsigned, unsigned)                        \
  X(cuLaunch, handle)                                                                                        \
  X(cuLaunchGrid, handle, int, int)                                                                          \
  X(cuLaunchGridAsync, handle, int, int, handle)                                                             \
  FILLS(X, 8, unsigned char)                                                                                 \
  FILLS(X, 16, unsigned short)                                                                               \
  FILLS(X, 32, unsigned)                                                                                     \
  X(cuMemcpyDtoD, unsigned, unsigned, unsigned)                                                              \
  X(cuMemcpyDtoDAsync, unsigned, unsigned, unsigned, handle)                                                 \
  WITH_PTDS(X, cuMemcpyDtoD_v2, handle, handle, size_t)                                                      \
  WITH_PTSZ(X, cuMemcpyDtoDAsync_v2, handle, handle, size_t, handle)                                         \
  WITH_PTSZ(X, cuStreamBeginCapture, handle)                                                                 \
  WITH_PTSZ(X, cuStreamBeginCapture_v2, handle, int)                                                         \
  WITH_PTSZ(X, cuStreamBeginCaptureToGraph, handle, handle, const void *, const void *, size_t, int)         \
  WITH_PTSZ(X, cuStreamBeginRecaptureToGraph, handle, int, handle, void *, void *)                           \
  WITH_PTSZ(X, cuStreamEndCapture, handle, handle *)                                                         \
  X(cuStreamDestroy, handle)                                                                                 \
  X(cuStreamDestroy_v2, handle)

#define CALLED_FOR_WORK(X)                                                                                   \
  X(cuCtxGetCurrent, handle *)                                                                               \
  X(cuCtxSetCurrent, handle)                                                                                 \
  X(cuStreamQuery, handle)                                                                                   \
  X(cuStreamSynchronize, handle)                                                                             \
  X(cuStreamGetGreenCtx, handle, handle *)                                                                   \
  X(cuStreamIsCapturing, handle, int *)                                                                      \
  X(cuThreadExchangeStreamCaptureMode, int *)                                                                \
  X(cuEventCreate, handle *, unsigned)                                                                       \
  X(cuEventRecord, handle, handle)                                                                           \
  X(cuEventQuery, handle)                                                                                    \
  X(cuEventElapsedTime, float *, handle, handle)                                                             \
  X(cuEventDestroy_v2, handle)

#endif
