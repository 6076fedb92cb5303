/* The polling thread. In each process it measures GPU work, updates the container's credit, and opens or closes the
 * gate, a futex on which launches wait. */
#ifndef PACER_H
#define PACER_H

#include <stdbool.h>

#include "share.h"
#include "streams.h"
#include "usage-file.h"

/* It leaves the cause of a failure in errno. */
bool pacer_start(void);
void pacer_stop(void);

/* Whether there has been a launch since the thread last polled. */
extern _Atomic bool launched;
void pacer_wait(handle stream);
void pacer_wait_if_overdue(void);
void pacer_wake(void);

/* Call these before and after a launch. The first waits for room in the stream and for the gate. The second returns
 * `result`. */
static inline void pacer_admit(handle stream) {
  if (full_streams || usage_file->gate_closed) pacer_wait(stream);
}

static inline CUresult pacer_launched(CUresult result, handle stream, unsigned kind) {
  if (result != CUDA_SUCCESS) return result;
  if (streams_note_launch(stream, kind)) pacer_wait_if_overdue();
  if (!launched) pacer_wake();
  return result;
}

/* The whole of a wrapper whose real function `name` puts work of `kind` into `stream`. */
#define RETURN_PACED(stream, kind, name, ...)                                                                \
  REQUIRE_SHARE();                                                                                           \
  pacer_admit(stream);                                                                                       \
  return pacer_launched(REAL(name, __VA_ARGS__), stream, kind)

#endif
