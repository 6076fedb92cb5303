// glibc's /etc/ld.so.cache. NVIDIA's machines are all little-endian.
#pragma once
#include <stdint.h>

#include "bytes.h"
#include "list.h"

/** A large image's cache has a few hundred KiB. Entries may share a string, so this also bounds their sum. */
#define MAX_CACHE_BYTES ((size_t)8 << 20)

struct cache_entry {
  const char *name, *path;
  uint32_t flags, os_version;
  uint64_t hwcap;
  /** Its place before sorting, which decides among entries of one name. */
  size_t rank;
};

struct cache {
  /** By descending name: the loader searches by halves, and takes the first of a name that suits it. */
  struct cache_entry *entries;
  size_t count;
  /** The glibc-hwcaps subfolders, such as x86-64-v3, to which an entry's `hwcap` may point. */
  struct list hwcaps;
};

/** It fails if `file` is no cache. Every read is checked, since the file comes from a tenant's image. */
struct cache parse_cache(struct bytes file);
struct bytes format_cache(struct cache cache);
/** Adds the libraries `names` of `folder`, each ahead of any other of its name. */
struct cache with_libraries_first(struct cache cache, const char *folder, struct list names);
