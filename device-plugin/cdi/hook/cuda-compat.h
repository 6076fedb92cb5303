#pragma once
#include "driver-copies.h"
#include "forward-compatibility.h"

/** It has links to the driver and nothing else, so searching it first reorders no other library. */
#define DRIVER_FOLDER "/usr/lib/kube-ration"

/** The file in the container behind each name by which a program may ask for a library. */
struct libraries {
  struct list names, files;
};

/**
 * Chooses between the node's libcuda and the image's `copies`, and makes the names in every copy lead to that choice,
 * so that it does not matter which folder the loader comes to first. Gives the container's libraries. With
 * `has_stand_in`, the node's libcuda is behind the stand-in, and the image's is put there too.
 */
struct libraries choose_libcuda(struct root *root, const struct driver_copy *copies, struct libraries of_node,
                                const struct hardware *hardware, bool has_stand_in);
