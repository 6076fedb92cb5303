// The names of the driver's libraries.
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define LIBCUDA_STEM "libcuda.so"
#define LIBCUDA_SONAME LIBCUDA_STEM ".1"

/** The length of `libcuda.so` in `libcuda.so.1`. All of a name that has no version. */
size_t stem_length(const char *name);
bool have_same_stem(const char *a, const char *b);
/** The driver's version in the name of a libcuda, or NULL. */
const char *libcuda_version(const char *name);
/** Whether it is libcuda or what that loads by name, which must be of its own version. */
bool is_cuda_library(const char *name);
/** As `strcmp`, for numbers with dots between them. */
int compare_versions(const char *a, const char *b);
