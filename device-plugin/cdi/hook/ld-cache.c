#include "ld-cache.h"

#include <stdlib.h>
#include <string.h>

#include "attempt.h"

#define MAGIC "glibc-ld.so.cache1.1"
/** Before 2.32, ldconfig put a table in this older format first. No loader since 2.2 reads it. */
#define OLD_MAGIC "ld.so-1.7.0"
enum { OLD_COUNT_AT = 12, OLD_HEADER_BYTES = 16, OLD_ENTRY_BYTES = 12 };
#define EXTENSIONS_MAGIC 0xeaa42174
enum { IS_LITTLE_ENDIAN = 2, HWCAPS_TAG = 1 };
/** In any one table. A large image has a few thousand libraries. */
#define MAX_RECORDS 65536

/** An ELF library for this machine's 64-bit glibc. */
#ifdef __aarch64__
#define NATIVE_FLAGS 0x0a03
#else
#define NATIVE_FLAGS 0x0303
#endif

struct header {
  char magic[sizeof MAGIC - 1];
  uint32_t count, string_bytes, byte_order, extensions, unused[3];
};

struct stored_entry {
  uint32_t flags, name, path, os_version;
  uint64_t hwcap;
};

struct extensions {
  uint32_t magic, count;
};

struct section {
  uint32_t tag, flags, offset, bytes;
};

/** A copy, which is aligned wherever they lie. */
static void *records(struct bytes file, uint64_t start, uint64_t count, size_t size) {
  if (start + count * size > file.size) fail("it is cut short");
  if (count > MAX_RECORDS) fail("it has more than %d entries", MAX_RECORDS);
  return memcpy(allocate(count * size), file.data + start, count * size);
}

static const char *string_at(struct bytes table, uint32_t offset, size_t *used) {
  const char *end = offset < table.size ? memchr(table.data + offset, 0, table.size - offset) : NULL;
  if (!end) fail("a name lies outside it");
  if ((*used += (size_t)(end - table.data) - offset) > MAX_CACHE_BYTES) fail("its names are too long");
  return table.data + offset;
}

static bool starts_with(struct bytes file, const char *magic) {
  return file.size >= strlen(magic) && memcmp(file.data, magic, strlen(magic)) == 0;
}

static struct section hwcaps_section(struct bytes file, uint64_t start) {
  const struct extensions *head = start ? records(file, start, 1, sizeof *head) : NULL;
  if (!head || head->magic != EXTENSIONS_MAGIC) return (struct section){0};
  const struct section *sections = records(file, start + sizeof *head, head->count, sizeof *sections);
  for (uint32_t i = 0; i < head->count; i++)
    if (sections[i].tag == HWCAPS_TAG) return sections[i];
  return (struct section){0};
}

struct cache parse_cache(struct bytes file) {
  uint64_t start = 0;
  if (starts_with(file, OLD_MAGIC)) {
    const uint32_t *count = records(file, OLD_COUNT_AT, 1, sizeof *count);
    start = (OLD_HEADER_BYTES + (uint64_t)*count * OLD_ENTRY_BYTES + 7) & ~(uint64_t)7;
  }
  if (start > file.size) fail("it is cut short");
  const struct bytes table = {file.data + start, file.size - start};
  if (!starts_with(table, MAGIC)) fail("it has an unknown format");

  const struct header *header = records(table, 0, 1, sizeof *header);
  const struct stored_entry *stored = records(table, sizeof *header, header->count, sizeof *stored);
  struct cache cache = {.entries = allocate(header->count * sizeof *cache.entries), .count = header->count};
  size_t used = 0;
  for (size_t i = 0; i < cache.count; i++) {
    const char *name = string_at(table, stored[i].name, &used), *path = string_at(table, stored[i].path, &used);
    cache.entries[i] = (struct cache_entry){name, path, stored[i].flags, stored[i].os_version, stored[i].hwcap, i};
  }
  const struct section hwcaps = hwcaps_section(file, header->extensions);
  const uint32_t *names = records(file, hwcaps.offset, hwcaps.bytes / 4, 4);
  for (uint32_t i = 0; i < hwcaps.bytes / 4; i++) push(&cache.hwcaps, string_at(table, names[i], &used));
  return cache;
}

static uint32_t store(char *file, size_t *end, const char *string) {
  const size_t start = *end;
  *end = (size_t)(stpcpy(file + start, string) - file) + 1;
  return (uint32_t)start;
}

struct bytes format_cache(struct cache cache) {
  size_t end = sizeof(struct header) + cache.count * sizeof(struct stored_entry), string_bytes = 0;
  for (size_t i = 0; i < cache.count; i++)
    string_bytes += strlen(cache.entries[i].name) + strlen(cache.entries[i].path) + 2;
  FOR_EACH(name, cache.hwcaps) string_bytes += strlen(name) + 1;
  string_bytes = (string_bytes + 3) & ~(size_t)3;
  const size_t extensions = end + string_bytes, section = extensions + sizeof(struct extensions);
  const size_t names = section + sizeof(struct section), size = names + 4 * cache.hwcaps.count;

  char *const file = allocate(size);
  struct header *header = memcpy(file, MAGIC, sizeof header->magic);
  header->count = (uint32_t)cache.count;
  header->string_bytes = (uint32_t)string_bytes;
  header->byte_order = IS_LITTLE_ENDIAN;
  header->extensions = (uint32_t)extensions;
  struct stored_entry *stored = (struct stored_entry *)(header + 1);
  for (size_t i = 0; i < cache.count; i++) {
    const struct cache_entry *entry = &cache.entries[i];
    const uint32_t name = store(file, &end, entry->name), path = store(file, &end, entry->path);
    stored[i] = (struct stored_entry){entry->flags, name, path, entry->os_version, entry->hwcap};
  }
  *(struct extensions *)(file + extensions) = (struct extensions){EXTENSIONS_MAGIC, 1};
  *(struct section *)(file + section) = (struct section){HWCAPS_TAG, 0, (uint32_t)names, (uint32_t)(size - names)};
  uint32_t *offset = (uint32_t *)(file + names);
  FOR_EACH(name, cache.hwcaps) *offset++ = store(file, &end, name);
  return (struct bytes){file, size};
}

/** glibc's order: a run of digits compares as a number, and comes after every other character. */
static int64_t take_token(const char **name) {
  if (**name < '0' || **name > '9') return *(*name)++;
  uint32_t number = 0;
  while (**name >= '0' && **name <= '9') number = number * 10 + (uint32_t)(*(*name)++ - '0');
  return 256 + (int64_t)number;
}

static int by_descending_name(const void *one, const void *other) {
  const struct cache_entry *a = one, *b = other;
  for (const char *left = a->name, *right = b->name;;) {
    const int64_t x = take_token(&left), y = take_token(&right);
    if (x != y) return x < y ? 1 : -1;
    if (x == 0) return (a->rank > b->rank) - (a->rank < b->rank);
  }
}

struct cache with_libraries_first(struct cache cache, const char *folder, struct list names) {
  struct cache_entry *entries = allocate((names.count + cache.count) * sizeof *entries);
  const char *prefix = join(folder, "");
  size_t count = 0;
  FOR_EACH(name, names) {
    entries[count++] = (struct cache_entry){.name = name, .path = join(folder, name), .flags = NATIVE_FLAGS};
  }
  for (size_t i = 0; i < cache.count; i++)
    if (!after(cache.entries[i].path, prefix)) entries[count++] = cache.entries[i];
  for (size_t i = 0; i < count; i++) entries[i].rank = i;
  qsort(entries, count, sizeof *entries, by_descending_name);
  return (struct cache){entries, count, cache.hwcaps};
}
