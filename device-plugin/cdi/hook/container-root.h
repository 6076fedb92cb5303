// A container's root filesystem, seen from the node. The kernel never follows a link of the image, or a `..`: each
// system call gets an open folder and one name. Links are read here, and followed as the container would follow them.
#pragma once
#include <sys/types.h>

#include "bytes.h"
#include "list.h"

struct root {
  int fd;
  /** Of the root folder, and of all that is made here. In a user namespace, it is the container's root user. */
  uid_t owner;
  gid_t group;
  /** Sorted. The node does not see what is mounted there, but only what lies beneath. */
  struct list mount_points;
  /** Each is a folder's entry, or 64 characters of a path that is looked up. Any call fails past the limit. */
  size_t steps;
};

struct root open_root(const char *path);
void set_mount_points(struct root *root, struct list paths);

/** The container's path with no link in it. NULL if it leads to nothing. */
const char *real_path(struct root *root, const char *path);
/** Whether a mount hides this path, which has no link among its folders, from the container. */
bool is_covered(const struct root *root, const char *path);

typedef bool name_filter(const char *name, const void *context);
/** The wanted names in a folder, sorted, up to a limit. Empty if it is no folder. */
struct list list_names(struct root *root, const char *folder, bool with_folders, name_filter *is_wanted,
                       const void *context);
/** -1 if there is no such file. It fails for all but a regular file: to open others could block, or reach a device. */
int open_regular(struct root *root, const char *path);

// These make the folders above `path`, and replace a link there instead of following it. They leave a mount point as
// it is, since to replace it would undo its mount.
void put_file(struct root *root, const char *path, struct bytes content);
void put_link(struct root *root, const char *path, const char *target);
void put_hard_link(struct root *root, const char *path, const char *file);
void remove_file(struct root *root, const char *path);
