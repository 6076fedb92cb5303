/* Fills, and copies within the GPU. The driver may run them as kernels, and they take memory bandwidth either way. */
#include "pacer.h"

#define RETURN_COPIED(stream, size, name, ...) RETURN_PACED(stream, kind_of((uintptr_t)driver.name, size), name, __VA_ARGS__)

#define FILLS_OF(bits, type, ptds, ptsz, meant)                                                              \
  CUresult cuMemsetD##bits##_v2##ptds(handle to, type value, size_t count) {                                 \
    RETURN_COPIED(meant(0), count, cuMemsetD##bits##_v2##ptds, to, value, count);                            \
  }                                                                                                          \
  CUresult cuMemsetD##bits##Async##ptsz(handle to, type value, size_t count, handle stream) {                \
    RETURN_COPIED(meant(stream), count, cuMemsetD##bits##Async##ptsz, to, value, count, stream);             \
  }                                                                                                          \
  CUresult cuMemsetD2D##bits##_v2##ptds(handle to, size_t pitch, type value, size_t width, size_t height) {  \
    RETURN_COPIED(meant(0), width * height, cuMemsetD2D##bits##_v2##ptds, to, pitch, value, width, height);  \
  }                                                                                                          \
  CUresult cuMemsetD2D##bits##Async##ptsz(handle to, size_t pitch, type value, size_t width, size_t height,  \
                                          handle stream) {                                                   \
    RETURN_COPIED(meant(stream), width * height, cuMemsetD2D##bits##Async##ptsz, to, pitch, value, width,    \
                  height, stream);                                                                           \
  }

#define COPIES(ptds, ptsz, meant)                                                                            \
  FILLS_OF(8, unsigned char, ptds, ptsz, meant)                                                              \
  FILLS_OF(16, unsigned short, ptds, ptsz, meant)                                                            \
  FILLS_OF(32, unsigned, ptds, ptsz, meant)                                                                  \
  CUresult cuMemcpyDtoD_v2##ptds(handle to, handle from, size_t bytes) {                                     \
    RETURN_COPIED(meant(0), bytes, cuMemcpyDtoD_v2##ptds, to, from, bytes);                                  \
  }                                                                                                          \
  CUresult cuMemcpyDtoDAsync_v2##ptsz(handle to, handle from, size_t bytes, handle stream) {                 \
    RETURN_COPIED(meant(stream), bytes, cuMemcpyDtoDAsync_v2##ptsz, to, from, bytes, stream);                \
  }
COPIES(, , or_legacy)
COPIES(_ptds, _ptsz, or_per_thread)

/* The forms from before CUDA 3.2, with addresses and sizes of 32 bits. */
#define OLD_FILLS_OF(bits, type)                                                                             \
  CUresult cuMemsetD##bits(unsigned to, type value, unsigned count) {                                        \
    RETURN_COPIED(STREAM_LEGACY, count, cuMemsetD##bits, to, value, count);                                  \
  }                                                                                                          \
  CUresult cuMemsetD2D##bits(unsigned to, unsigned pitch, type value, unsigned width, unsigned height) {     \
    RETURN_COPIED(STREAM_LEGACY, width * height, cuMemsetD2D##bits, to, pitch, value, width, height);        \
  }
OLD_FILLS_OF(8, unsigned char)
OLD_FILLS_OF(16, unsigned short)
OLD_FILLS_OF(32, unsigned)

CUresult cuMemcpyDtoD(unsigned to, unsigned from, unsigned bytes) {
  RETURN_COPIED(STREAM_LEGACY, bytes, cuMemcpyDtoD, to, from, bytes);
}

CUresult cuMemcpyDtoDAsync(unsigned to, unsigned from, unsigned bytes, handle stream) {
  RETURN_COPIED(or_legacy(stream), bytes, cuMemcpyDtoDAsync, to, from, bytes, stream);
}
