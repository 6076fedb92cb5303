/* Copies and fills. They move no data, and keep the GPU's timeline busy for as long as their bytes would. */
#include "driver.h"

enum { SHORTEST_NS = 2000, BUS_BYTES_PER_NS = 25, DEVICE_BYTES_PER_NS = 1000 };

static int transfer(void *handle, bool per_thread, size_t bytes, size_t bytes_per_ns, bool waits) {
  struct stream *stream;
  TRY(use_stream(handle, per_thread, &stream));
  int64_t ns = SHORTEST_NS + (int64_t)(bytes / bytes_per_ns);
  spend(LAUNCH_NS);
  if (stream->capture) {
    add_node(stream->capture, NODE_KERNEL)->ns = ns;
    return SUCCESS;
  }
  submit(stream, ns);
  if (waits) wait_locked(stream->object.owner, stream->tail);
  return SUCCESS;
}

/* Host memory is taken to be pageable, so a copy to it returns only when it is done. */
#define TO_HOST(stream, per_thread) transfer(stream, per_thread, bytes, BUS_BYTES_PER_NS, true)
#define TO_DEVICE(per_thread) transfer(NULL, per_thread, bytes, BUS_BYTES_PER_NS, true)
#define ON_DEVICE transfer(stream, per_thread, bytes, DEVICE_BYTES_PER_NS, false)

API(cuMemcpyDtoH_v2, (void *to, uint64_t from, size_t bytes), TO_HOST(NULL, false))
API(cuMemcpyDtoH_v2_ptds, (void *to, uint64_t from, size_t bytes), TO_HOST(NULL, true))
API(cuMemcpyHtoD_v2, (uint64_t to, const void *from, size_t bytes), TO_DEVICE(false))
API(cuMemcpyHtoD_v2_ptds, (uint64_t to, const void *from, size_t bytes), TO_DEVICE(true))
STREAM_API(cuMemcpyDtoHAsync_v2, (void *to, uint64_t from, size_t bytes, void *stream), TO_HOST(stream, per_thread))
STREAM_API(cuMemcpyDtoDAsync_v2, (uint64_t to, uint64_t from, size_t bytes, void *stream), ON_DEVICE)
STREAM_API(cuMemsetD8Async, (uint64_t to, unsigned char value, size_t bytes, void *stream), ON_DEVICE)
