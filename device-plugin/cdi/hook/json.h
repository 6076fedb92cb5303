// Reads JSON in place. A value is a pointer to its first character, and NULL is a value that is missing.
#pragma once
#include <stdbool.h>

/** NULL if `source` is no JSON. Only values from here may be given to the other functions. */
const char *json_parse(const char *source);
const char *json_member(const char *object, const char *key);
const char *json_first(const char *array);
const char *json_next(const char *element);
/** NULL if it is no string. */
const char *json_string(const char *value);
bool json_is_number(const char *value, long number);
