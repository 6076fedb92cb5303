#include "container-root.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "attempt.h"

/** The kernel's own limit. */
#define MAX_LINKS 40
/** A folder may have millions of entries. */
#define MAX_LISTED 256
/** The hook's time is the runtime's too. An image takes a few thousand. */
#define MAX_STEPS 200000
/** On an overlay, a hard link copies the file. A driver's largest has about 150 MiB. */
#define MAX_LINKED_BYTES (1L << 30)
#define TEMPORARY ".kube-ration.tmp"

static void spend(struct root *root, size_t steps) {
  if ((root->steps += steps) > MAX_STEPS)
    fail("the search of the image for libcuda takes more than %d steps", MAX_STEPS);
}

static _Noreturn void fail_on(const char *verb, const char *path) {
  fail("cannot %s %s: %s", verb, path, errno == ELOOP ? "it leads through too many links" : strerror(errno));
}

static void close_quietly(int fd) {
  int error = errno;
  if (fd >= 0) close(fd);
  errno = error;
}

/** Closes `folder`. -1 unless `name` is a folder in it, and no link. */
static int enter(int folder, const char *name) {
  if (folder < 0) return -1;
  int next = openat(folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
  close_quietly(folder);
  return next;
}

static void give_to_owner(const struct root *root, int folder, const char *name) {
  // Where that fails the file stays the node's root's, and can still be read.
  if (root->owner != geteuid() && fchownat(folder, name, root->owner, root->group, AT_SYMLINK_NOFOLLOW) < 0) return;
}

/** `real` comes from `follow`. -1 if it is no folder. */
static int open_folder(struct root *root, const char *real, bool make) {
  char names[PATH_MAX], *rest;
  int folder = dup(root->fd);
  for (char *name = strtok_r(strcpy(names, real), "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
    spend(root, 1);
    if (make && folder >= 0 && mkdirat(folder, name, 0755) == 0) give_to_owner(root, folder, name);
    else if (make && folder >= 0 && errno != EEXIST) fail_on("make", real);
    folder = enter(folder, name);
  }
  return folder;
}

/** The path with no link, `.` or `..` in it. What does not exist is kept as it is. NULL, with errno, if it has no end. */
static const char *follow(struct root *root, const char *path) {
  // What is left to follow lies at the end, so that a link's target can be put before it.
  static char ahead[(MAX_LINKS + 2) * PATH_MAX];
  char reached[PATH_MAX] = "", target[PATH_MAX];
  size_t length = strlen(path);
  if (length >= PATH_MAX) return errno = ENAMETOOLONG, NULL;
  char *rest = memcpy(ahead + sizeof ahead - length - 1, path, length + 1);
  int folder = dup(root->fd), links = 0;
  while (rest) {
    const char *name = strsep(&rest, "/");
    char *const end = reached + strlen(reached);
    length = (size_t)(end - reached) + 1 + strlen(name);
    spend(root, 1 + length / 64);
    if (equals(name, "") || equals(name, ".")) continue;
    if (equals(name, "..")) {
      if (end > reached) *strrchr(reached, '/') = '\0';
      close_quietly(folder);
      folder = open_folder(root, reached, false);
      continue;
    }
    ssize_t size = folder < 0 ? -1 : readlinkat(folder, name, target, sizeof target - 1);
    if (size <= 0 ? length >= PATH_MAX : ++links > MAX_LINKS) {
      close_quietly(folder);
      return errno = size <= 0 ? ENAMETOOLONG : ELOOP, NULL;
    }
    if (size <= 0) {
      strcpy(stpcpy(end, "/"), name);
      folder = enter(folder, name);
      continue;
    }
    target[size] = rest ? '/' : '\0';
    rest = memcpy((rest ? rest : ahead + sizeof ahead) - size - 1, target, (size_t)size + 1);
    if (*target != '/') continue;
    *reached = '\0';
    close(folder);
    folder = dup(root->fd);
  }
  close_quietly(folder);
  return *reached ? text("%s", reached) : "/";
}

/** Opens the folder of `real`, which comes from `follow`. -1 if nothing has that path. */
static int find(struct root *root, const char *real, struct stat *status) {
  int folder = open_folder(root, folder_of(real), false);
  if (folder < 0 || fstatat(folder, name_of(real), status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0) return folder;
  close_quietly(folder);
  return -1;
}

struct root open_root(const char *path) {
  struct stat own, of_node;
  int fd = open(path, O_PATH | O_DIRECTORY);
  if (fd < 0 || fstat(fd, &own) < 0 || stat("/", &of_node) < 0) fail_on("open", path);
  if (own.st_dev == of_node.st_dev && own.st_ino == of_node.st_ino) fail("the container has the node's own root");
  return (struct root){.fd = fd, .owner = own.st_uid, .group = own.st_gid};
}

void set_mount_points(struct root *root, struct list paths) {
  struct list reals = {0};
  FOR_EACH(path, paths) {
    const char *real = follow(root, path);
    if (real) push(&reals, real);
  }
  sort(&reals);
  root->mount_points = reals;
}

const char *real_path(struct root *root, const char *path) {
  struct stat status;
  const char *real = follow(root, path);
  int folder = real ? find(root, real, &status) : -1;
  close_quietly(folder);
  return folder < 0 ? NULL : real;
}

bool is_covered(const struct root *root, const char *path) {
  char above[PATH_MAX] = "";
  strncat(above, path, sizeof above - 1);
  for (char *slash; (slash = strrchr(above, '/')); *slash = '\0')
    if (sorted_contains(&root->mount_points, above)) return true;
  return false;
}

static bool is_folder(DIR *dir, const struct dirent *entry) {
  struct stat status;
  if (entry->d_type != DT_UNKNOWN) return entry->d_type == DT_DIR;
  return fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

struct list list_names(struct root *root, const char *folder, bool with_folders, name_filter *is_wanted,
                       const void *context) {
  struct list names = {0};
  const char *real = follow(root, folder);
  int opened = real ? open_folder(root, real, false) : -1;
  if (opened < 0) return names;
  DIR *dir = fdopendir(openat(opened, ".", O_RDONLY | O_DIRECTORY));
  close_quietly(opened);
  if (!dir) fail_on("list", real);
  for (struct dirent *entry; names.count < MAX_LISTED && (entry = readdir(dir));) {
    const char *name = entry->d_name;
    spend(root, 1);
    if (equals(name, ".") || equals(name, "..") || !is_wanted(name, context)) continue;
    if (with_folders || !is_folder(dir, entry)) push(&names, text("%s", name));
  }
  closedir(dir);
  sort(&names);
  return names;
}

/** As `find`, for what `*path` leads to, which it puts in its place. */
static int find_regular(struct root *root, const char **path, struct stat *status) {
  const char *real = follow(root, *path);
  if (!real) fail_on("follow", *path);
  int folder = find(root, *path = real, status);
  if (folder < 0 || S_ISREG(status->st_mode)) return folder;
  close(folder);
  fail("it is not a regular file");
}

int open_regular(struct root *root, const char *path) {
  struct stat status;
  int folder = find_regular(root, &path, &status);
  if (folder < 0) return -1;
  // Another container of the image may hold a lease on the file.
  int fd = openat(folder, name_of(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
  close_quietly(folder);
  if (fd < 0) fail_on("open", path);
  return fd;
}

/** Opens the folder in which `path` is to be changed. -1 for a mount point. */
static int begin_change(struct root *root, const char *path) {
  const char *real = follow(root, folder_of(path));
  if (real && sorted_contains(&root->mount_points, join(real, name_of(path)))) return -1;
  int folder = real ? open_folder(root, real, true) : -1;
  if (folder < 0) fail_on("write", path);
  unlinkat(folder, TEMPORARY, 0);
  return folder;
}

/** By a rename, so that a full disk leaves the old file whole. */
static void end_change(int folder, const char *path, bool is_made) {
  bool is_done = is_made && renameat(folder, TEMPORARY, folder, name_of(path)) == 0;
  int error = errno;
  unlinkat(folder, TEMPORARY, 0);
  close(folder);
  errno = error;
  if (!is_done) fail_on("write", path);
}

void put_file(struct root *root, const char *path, struct bytes content) {
  int folder = begin_change(root, path);
  if (folder < 0) return;
  int fd = openat(folder, TEMPORARY, O_WRONLY | O_CREAT | O_EXCL, 0644);
  bool is_written = fd >= 0 && write_all(fd, content);
  close_quietly(fd);
  if (is_written) give_to_owner(root, folder, TEMPORARY);
  end_change(folder, path, is_written);
}

void put_link(struct root *root, const char *path, const char *target) {
  int folder = begin_change(root, path);
  if (folder >= 0) end_change(folder, path, symlinkat(target, folder, TEMPORARY) == 0);
}

void put_hard_link(struct root *root, const char *path, const char *file) {
  struct stat status;
  int source = find_regular(root, &file, &status);
  if (source < 0) fail_on("link to", file);
  if (status.st_size > MAX_LINKED_BYTES) fail("%s has more than %ld bytes", file, MAX_LINKED_BYTES);
  int folder = begin_change(root, path);
  if (folder >= 0) end_change(folder, path, linkat(source, name_of(file), folder, TEMPORARY, 0) == 0);
  close(source);
}

void remove_file(struct root *root, const char *path) {
  int folder = begin_change(root, path);
  if (folder >= 0 && unlinkat(folder, name_of(path), 0) < 0 && errno != ENOENT) fail_on("remove", path);
  close_quietly(folder);
}
