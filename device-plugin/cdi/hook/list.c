#include "list.h"

#include <stdlib.h>
#include <string.h>

#include "attempt.h"

void push(struct list *list, const char *item) {
  if (list->count == list->room) {
    list->room = 2 * list->room + 8;
    const char **items = allocate(list->room * sizeof *items);
    if (list->count > 0) memcpy(items, list->items, list->count * sizeof *items);
    list->items = items;
  }
  list->items[list->count++] = item;
}

void push_if_new(struct list *list, const char *item) {
  if (!contains(list, item)) push(list, item);
}

bool contains(const struct list *list, const char *item) {
  FOR_EACH(each, *list) if (equals(each, item)) return true;
  return false;
}

static int compare(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void sort(struct list *list) {
  if (list->count == 0) return;
  qsort(list->items, list->count, sizeof *list->items, compare);
  size_t kept = 1;
  for (size_t i = 1; i < list->count; i++)
    if (!equals(list->items[i], list->items[kept - 1])) list->items[kept++] = list->items[i];
  list->count = kept;
}

bool sorted_contains(const struct list *list, const char *item) {
  return list->count > 0 && bsearch(&item, list->items, list->count, sizeof *list->items, compare);
}

bool equals(const char *a, const char *b) { return strcmp(a, b) == 0; }

const char *after(const char *string, const char *prefix) {
  size_t length = strlen(prefix);
  return strncmp(string, prefix, length) == 0 ? string + length : NULL;
}

const char *name_of(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

const char *folder_of(const char *path) {
  int length = (int)(name_of(path) - path) - 1;
  return length > 0 ? text("%.*s", length, path) : "/";
}

const char *join(const char *folder, const char *name) {
  return text("%s/%s", equals(folder, "/") ? "" : folder, name);
}
