#include "json.h"

#include <stdlib.h>
#include <string.h>

#include "attempt.h"
#include "list.h"

#define MAX_DEPTH 64
#define ESCAPES "\"\\/bfnrt"
#define ESCAPED "\"\\/\b\f\n\r\t"

static const char *skip_space(const char *at) { return at + strspn(at, " \t\r\n"); }

/** The four hexadecimal digits of a \u escape, or -1. */
static long unit_at(const char *at) {
  char digits[5] = {0};
  if (!after(at, "\\u")) return -1;
  memcpy(digits, at + 2, strnlen(at + 2, 4));
  return strspn(digits, DIGITS "abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static const char *skip_string(const char *at) {
  if (*at++ != '"') return NULL;
  for (; *at != '"'; at++) {
    if (*at == '\0') return NULL;
    if (*at != '\\') continue;
    if (unit_at(at) < 0 && (at[1] == '\0' || !strchr(ESCAPES, at[1]))) return NULL;
    at++;
  }
  return at + 1;
}

/** What follows a value and the space after it. NULL if it is malformed. */
static const char *skip(const char *at, int depth) {
  if (*at == '"') return (at = skip_string(at)) ? skip_space(at) : NULL;
  if (*at != '[' && *at != '{') {
    size_t length = strspn(at, DIGITS "+-.Eaeflnrstu");
    return length > 0 ? skip_space(at + length) : NULL;
  }
  const char close = *at == '[' ? ']' : '}';
  if (depth == MAX_DEPTH) return NULL;
  for (at = skip_space(at + 1); *at != close;) {
    if (close == '}') {
      if (*at != '"' || !(at = skip(at, depth)) || *at != ':') return NULL;
      at = skip_space(at + 1);
    }
    if (!(at = skip(at, depth + 1)) || (*at != ',' && *at != close)) return NULL;
    if (*at == ',' && *(at = skip_space(at + 1)) == close) return NULL;
  }
  return skip_space(at + 1);
}

const char *json_parse(const char *source) {
  const char *value = skip_space(source), *end = skip(value, 0);
  return end && *end == '\0' ? value : NULL;
}

const char *json_member(const char *object, const char *key) {
  if (!object || *object != '{') return NULL;
  for (const char *at = skip_space(object + 1); at && *at == '"';) {
    const char *rest = after(at + 1, key), *value = skip_space(skip(at, 0) + 1);
    if (rest && *rest == '"') return value;
    at = json_next(value);
  }
  return NULL;
}

const char *json_first(const char *array) {
  if (!array || *array != '[') return NULL;
  const char *first = skip_space(array + 1);
  return *first == ']' ? NULL : first;
}

const char *json_next(const char *element) {
  const char *end = skip(element, 0);
  return *end == ',' ? skip_space(end + 1) : NULL;
}

static char *put_utf8(char *out, long point) {
  static const unsigned char LEADS[] = {0, 0xc0, 0xe0, 0xf0};
  int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  *out++ = (char)(LEADS[more] | point >> 6 * more);
  while (more-- > 0) *out++ = (char)(0x80 | (point >> 6 * more & 0x3f));
  return out;
}

const char *json_string(const char *value) {
  if (!value || *value != '"') return NULL;
  char *const result = allocate((size_t)(skip_string(value) - value)), *out = result;
  for (const char *at = value + 1; *at != '"';) {
    long point = *at == '\\' ? unit_at(at) : -1;
    if (point >= 0) {
      long low = unit_at(at += 6);
      if (point >> 10 == 0x36 && low >= 0 && low >> 10 == 0x37) {
        point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
        at += 6;
      }
      out = put_utf8(out, point);
    } else if (*at == '\\') {
      const char *const escapes = ESCAPES;
      *out++ = ESCAPED[strchr(escapes, at[1]) - escapes];
      at += 2;
    } else {
      *out++ = *at++;
    }
  }
  return result;
}

bool json_is_number(const char *value, long number) {
  char *end;
  return strtod(value, &end) == (double)number && end != value;
}
