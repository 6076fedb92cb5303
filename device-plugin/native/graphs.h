/* Allocations inside graphs. They take no memory until their graph is uploaded or launched. */
#ifndef GRAPHS_H
#define GRAPHS_H

#include "cuda-api.h"

/* Call before a launch, which cannot be undone. It gets the graph its memory, if it needs any and it fits. */
CUresult graph_prepare(handle executable, handle stream);

#endif
