#include "attempt.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BYTES ((size_t)128 << 20)
#define MAX_LINE 1000

struct block {
  struct block *earlier;
  size_t bytes;
  max_align_t content[];
};

static struct block *latest;
static size_t allocated;
static jmp_buf *innermost;
static char reason[MAX_LINE + 1];

const char *attempt(void (*work)(void *), void *argument) {
  jmp_buf here, *const outer = innermost;
  struct block *const kept = latest;
  innermost = &here;
  if (setjmp(here) == 0) {
    work(argument);
    innermost = outer;
    return NULL;
  }
  innermost = outer;
  while (latest != kept) {
    struct block *block = latest;
    latest = block->earlier;
    allocated -= block->bytes;
    free(block);
  }
  return printable(reason);
}

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  if (innermost) longjmp(*innermost, 1);
  fprintf(stderr, "%s\n", reason);
  exit(1);
}

void *allocate(size_t bytes) {
  struct block *block = bytes <= MAX_BYTES - allocated ? calloc(1, sizeof *block + bytes) : NULL;
  if (!block) fail("it takes more than %zu bytes of memory", MAX_BYTES);
  block->earlier = latest;
  block->bytes = bytes;
  latest = block;
  allocated += bytes;
  return block->content;
}

char *text(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *result = allocate(bytes);
  va_start(arguments, format);
  vsnprintf(result, bytes, format, arguments);
  va_end(arguments);
  return result;
}

char *printable(const char *line) {
  char *result = text("%.*s", MAX_LINE, line);
  for (char *at = result; *at; at++)
    if (*at < ' ' || *at > '~') *at = '?';
  return result;
}
