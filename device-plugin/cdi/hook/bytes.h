// Whole reads and writes.
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct bytes {
  char *data;
  size_t size;
};

/** All up to the end, with a zero after it. It fails past `max_bytes`. */
struct bytes read_all(int fd, size_t max_bytes);
bool write_all(int fd, struct bytes content);
struct bytes bytes_of(const char *string);
