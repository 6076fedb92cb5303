#pragma once
#include "bytes.h"
#include "elf-file.h"

/**
 * What a container with a share finds under each of libcuda's names. The stand-in will not do, as a linker must find
 * every function in the very file. Nor will the driver, as `dlopen` would then pass the stand-in by. This library
 * lists all functions for the linker, but its hash table is empty, so the loader finds none and goes on to the stand-in.
 */
struct bytes link_library(struct exports exports, const char *soname, const char *stand_in);
