/* This process's part in its container's share. */
#ifndef SHARE_H
#define SHARE_H

#include "cuda-api.h"
#include "limits-file.h"

enum { FRESH, ATTACHING, ATTACHED, FORKED };
extern _Atomic int share_state;

/* Joins the usage file and starts pacing, the first time. Without limits it fails, and says why on stderr. */
CUresult share_attach(void);

/* Every wrapper begins with this, so that nothing reaches the driver unlimited. */
#define REQUIRE_SHARE()                                                                                      \
  do {                                                                                                       \
    CUresult attached = share_state == ATTACHED ? CUDA_SUCCESS : share_attach();                             \
    if (attached != CUDA_SUCCESS) return attached;                                                           \
  } while (0)

/* The limits as they are now, or as they last were if the file cannot be read. */
struct limits share_limits(void);

#endif
