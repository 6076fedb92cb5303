// Strings and lists of them.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define DIGITS "0123456789"
#define COUNT(array) (sizeof(array) / sizeof *(array))

struct list {
  const char **items;
  size_t count, room;
};

#define FOR_EACH(item, list) \
  for (const char *item, **next_ = (list).items, **end_ = next_ ? next_ + (list).count : NULL; \
       next_ != end_ && (item = *next_++);)

void push(struct list *list, const char *item);
void push_if_new(struct list *list, const char *item);
bool contains(const struct list *list, const char *item);
/** It also drops repeats. */
void sort(struct list *list);
bool sorted_contains(const struct list *list, const char *item);

bool equals(const char *a, const char *b);
/** What follows `prefix`, or NULL if `string` starts otherwise. */
const char *after(const char *string, const char *prefix);

const char *name_of(const char *path);
const char *folder_of(const char *path);
const char *join(const char *folder, const char *name);
