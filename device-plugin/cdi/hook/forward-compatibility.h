#pragma once
#include "container-root.h"
#include "elf-file.h"

/** What a container's libcuda must work with. */
struct hardware {
  /** The node's. */
  const char *driver_version;
  /** NVML's brand numbers of the container's GPUs, where it can tell. */
  struct list brands;
};

/** Gives the exports of the image's libcuda if it should run in place of the node's, and else fails with the reason. */
struct exports check_forward_compatible(struct root *root, const char *path, const struct hardware *hardware);
