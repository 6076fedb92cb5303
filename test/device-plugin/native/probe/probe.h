/* A CUDA program for the fake driver that runs commands. main.c describes it. */
#ifndef PROBE_H
#define PROBE_H

#include <stdbool.h>

#include "../../../gpu/cuda-api.h"

#define MIB (UINT64_C(1) << 20)
enum { MOST_THREADS = 8 };

/* The driver's functions, as the chosen route found them. */
#define POINTER(name, version, parameters) int(*name) parameters;
extern struct driver {
  CUDA_FUNCTIONS(POINTER, POINTER)
} cu;

/* The context that commands use. */
extern void *context;

#define TRY(call)                       \
  do {                                  \
    int tried = (call);                 \
    if (tried != SUCCESS) return tried; \
  } while (0)

/* A line `NAME [WORD] [NUMBER...]`. */
struct request {
  char word[32];
  uint64_t numbers[4];
};

struct command {
  const char *name;
  int (*run)(const struct request *request);
};

extern const struct command context_commands[], memory_commands[], mapping_commands[], work_commands[], capture_commands[],
    report_commands[], overhead_commands[];

_Noreturn void fail(const char *why, const char *what);
bool is(const struct request *request, const char *word);
/* Adds a number to the reply. */
void reply(uint64_t number);
void nap_ms(uint64_t ms);
void find_functions(const char *route, bool per_thread);
/* Runs `job` on threads of its own, in the context, and gives a failure if any had one. */
int on_threads(uint64_t count, int (*job)(const struct request *), const struct request *request);
/* `legacy`, `per-thread`, `null`, `blocking` or `non-blocking`. */
int open_stream(const char *kind, void **stream);
/* A function that not every driver has, so that the probe cannot be linked to it. */
void *unlisted(const char *name);
#define UNLISTED(name, ...) ((int (*)(__VA_ARGS__))unlisted(#name))
int load_kernel(void **kernel);
int launch_kernel(void *kernel, void *stream, uint64_t micros);

#endif
