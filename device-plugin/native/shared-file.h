#ifndef SHARED_FILE_H
#define SHARED_FILE_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

/* Grows a file to `size`, and leaves no hole: to write to a mapped one on a full filesystem raises SIGBUS. */
static inline bool reserve_file(int fd, off_t size) {
  int result;
  while ((result = fallocate(fd, 0, 0, size)) < 0 && errno == EINTR) continue;
  if (result == 0 || errno != EOPNOTSUPP) return result == 0;
  return lseek(fd, 0, SEEK_END) >= size || ftruncate(fd, size) == 0;
}

/* Maps a file that the agent made, whatever has cut it short since. NULL on failure, with the cause in errno. */
static inline void *map_shared_file(const char *path, int flags, size_t size, int *fd) {
  *fd = open(path, O_RDWR | O_CLOEXEC | flags);
  if (*fd < 0) return NULL;
  void *memory = MAP_FAILED;
  if (reserve_file(*fd, (off_t)size)) memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
  if (memory != MAP_FAILED) return memory;
  close(*fd);
  return NULL;
}

#endif
