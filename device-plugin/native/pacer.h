/* A thread in each process that watches its work, advances the container's pace and works the gate. */
#ifndef PACER_H
#define PACER_H

#include <stdbool.h>

#include "ledger.h"
#include "share.h"
#include "streams.h"

/* It leaves the cause of a failure in errno. */
bool pacer_start(void);
void pacer_stop(void);

/* Whether there has been a launch since the thread last looked. */
extern _Atomic bool launched;
void pacer_wait(handle stream);
void pacer_wait_if_overdue(void);
void pacer_wake(void);

/* These go around a launch. The first waits for room in the stream and for the gate; the second gives `result` back. */
static inline void pacer_admit(handle stream) {
  if (full_streams || ledger->gate_closed) pacer_wait(stream);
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
