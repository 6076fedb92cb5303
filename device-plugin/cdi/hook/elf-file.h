// Reads a 64-bit little-endian shared library, which may be a tenant's. Only the tables that are asked for are read.
#pragma once
#include <stdint.h>

#include "list.h"

struct exports {
  /** The processor that the library is for. */
  uint16_t machine;
  /** Those that it defines, sorted. */
  struct list functions;
};

struct exports read_exports(int fd);
/** The text of the note in the section `name`. NULL if there is no such section. */
const char *read_note(int fd, const char *name);
