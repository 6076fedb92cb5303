#ifndef SHARED_FILE_H
#define SHARED_FILE_H

#include <fcntl.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

/* Maps a file that the agent made, growing it first if something has cut it short. NULL on failure. */
static inline void *map_shared_file(const char *path, size_t size, int *fd) {
  *fd = open(path, O_RDWR | O_CLOEXEC);
  if (*fd < 0) return NULL;
  void *memory = MAP_FAILED;
  if (lseek(*fd, 0, SEEK_END) >= (off_t)size || ftruncate(*fd, (off_t)size) == 0)
    memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
  if (memory != MAP_FAILED) return memory;
  close(*fd);
  return NULL;
}

#endif
