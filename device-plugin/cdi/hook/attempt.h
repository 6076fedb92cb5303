// Failure and memory. Work fails by a jump to the innermost attempt, which frees all that the work has allocated.
#pragma once
#include <stddef.h>

#define PRINTF __attribute__((format(printf, 1, 2)))

/** NULL if `work` returns, and else why it failed. So it must add to no list that outlasts its failure. */
const char *attempt(void (*work)(void *), void *argument);
_Noreturn void fail(const char *format, ...) PRINTF;

/** Zeroed. It fails past a total of 128 MiB, as the hook's memory is charged to the runtime. */
void *allocate(size_t bytes);
char *text(const char *format, ...) PRINTF;
/** One line that is safe on a terminal. It may quote an image's file names. */
char *printable(const char *line);
