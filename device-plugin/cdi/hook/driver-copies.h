// Finds the folders of an image that have a libcuda of their own.
#pragma once
#include "container-config.h"
#include "container-root.h"
#include "ld-cache.h"

/** Each is read, and has a line in the report. */
#define MAX_LIBCUDAS 64

struct driver_copy {
  /** It leads through no link. */
  const char *folder;
  /** Of each libcuda whose name has one. */
  struct list versions;
  /** All of the folder's entries that belong to the driver. */
  struct list names;
  struct driver_copy *next;
};

/** The copies that the container's loader could come to prefer, or NULL. */
struct driver_copy *find_driver_copies(struct root *root, const struct container_config *config, struct cache cache);
