/* The calls after which a stream must not be queried. */
#include "driver.h"
#include "share.h"
#include "streams.h"

static CUresult began(CUresult result) {
  if (result != CUDA_SUCCESS) streams_capture_ended();
  return result;
}

#define RETURN_BEGUN(name, ...)                                                                              \
  REQUIRE_SHARE();                                                                                           \
  streams_capture_begins();                                                                                  \
  return began(REAL(name, __VA_ARGS__))

#define BEGIN_CAPTURE(suffix)                                                                                \
  CUresult cuStreamBeginCapture##suffix(handle stream) { RETURN_BEGUN(cuStreamBeginCapture##suffix, stream); } \
  CUresult cuStreamBeginCapture_v2##suffix(handle stream, int mode) {                                        \
    RETURN_BEGUN(cuStreamBeginCapture_v2##suffix, stream, mode);                                             \
  }                                                                                                          \
  CUresult cuStreamBeginCaptureToGraph##suffix(handle stream, handle graph, const void *nodes,               \
                                               const void *edges, size_t count, int mode) {                  \
    RETURN_BEGUN(cuStreamBeginCaptureToGraph##suffix, stream, graph, nodes, edges, count, mode);             \
  }                                                                                                          \
  CUresult cuStreamBeginRecaptureToGraph##suffix(handle stream, int mode, handle graph, void *callback,      \
                                                 void *data) {                                               \
    RETURN_BEGUN(cuStreamBeginRecaptureToGraph##suffix, stream, mode, graph, callback, data);                \
  }
BEGIN_CAPTURE()
BEGIN_CAPTURE(_ptsz)

/* A capture that was invalidated ends with an error, and one that is ended from the wrong stream goes on. */
CUresult cuStreamEndCapture(handle stream, handle *graph) {
  REQUIRE_SHARE();
  stream = or_legacy(stream);
  int before = 0, after = 0;
  REAL(cuStreamIsCapturing, stream, &before);
  CUresult result = REAL(cuStreamEndCapture, stream, graph);
  if (before && REAL(cuStreamIsCapturing, stream, &after) == CUDA_SUCCESS && !after) streams_capture_ended();
  return result;
}

CUresult cuStreamEndCapture_ptsz(handle stream, handle *graph) {
  return cuStreamEndCapture(or_per_thread(stream), graph);
}

static CUresult destroy(CUresult (*real)(handle), handle stream) {
  REQUIRE_SHARE();
  if (stream > STREAM_PER_THREAD) streams_retire(stream);
  return real ? real(stream) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuStreamDestroy(handle stream) { return destroy(driver.cuStreamDestroy, stream); }
CUresult cuStreamDestroy_v2(handle stream) { return destroy(driver.cuStreamDestroy_v2, stream); }
