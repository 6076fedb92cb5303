// What the hook needs of a container's OCI configuration.
#pragma once
#include "list.h"

/** A state has the container's annotations, and a configuration its environment too. */
#define MAX_JSON_BYTES ((size_t)16 << 20)

struct container_config {
  /** On the node. */
  const char *root;
  const char *cwd;
  /** As `NAME=value`. */
  struct list env;
  /** In the container. */
  struct list mount_points;
};

/** `state` is what a runtime gives a hook as input. No failure quotes it: it may hold a container's secrets. */
struct container_config read_container_config(const char *state);
