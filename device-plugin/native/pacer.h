/* A thread in each process that watches its work, advances the container's pace and works the gate. */
#ifndef PACER_H
#define PACER_H

#include <stdbool.h>

#include "driver.h"
#include "estimates.h"
#include "share.h"

/* It leaves the cause of a failure in errno. */
bool pacer_start(void);
void pacer_stop(void);

/* These go around a launch. The first waits for room in the stream and for the gate; the second gives `result` back. */
void pacer_admit(handle stream);
CUresult pacer_launched(CUresult result, handle stream, unsigned kind);

/* The whole of a wrapper whose real function `name` puts work of `kind` into `stream`. */
#define RETURN_PACED(stream, kind, name, ...)                                                                \
  REQUIRE_SHARE();                                                                                           \
  pacer_admit(stream);                                                                                       \
  return pacer_launched(REAL(name, __VA_ARGS__), stream, kind)

#endif
