/* Each command prints one line of JSON. ../load-process.ts is the other end. */
#ifndef COMMANDS_H
#define COMMANDS_H

extern const char PTX[];

/* `run`, in steps.c. */
void run_steps(const char *arguments);
/* `take`, `release` and `free`, in memory.c. */
void take_memory(const char *arguments);
void release_memory(const char *arguments);
void print_free_memory(const char *arguments);

#endif
