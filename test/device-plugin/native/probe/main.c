/* probe ROUTE [ptsz]
 *
 * Reads one command a line, and answers each with a line of numbers, of which the last is CUDA's result.
 * route.c lists the routes. With `ptsz` it calls the variants for a per-thread default stream. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "probe.h"

_Noreturn void fail(const char *why, const char *what) {
  fprintf(stderr, "probe: %s: %s\n", why, what);
  exit(2);
}

bool is(const struct request *request, const char *word) { return strcmp(request->word, word) == 0; }

void reply(uint64_t number) { printf("%llu ", (unsigned long long)number); }

void nap_ms(uint64_t ms) { nanosleep(&(struct timespec){(time_t)(ms / 1000), (long)(ms % 1000) * 1000000}, NULL); }

struct worker {
  pthread_t thread;
  int (*job)(const struct request *);
  const struct request *request;
  int result;
};

static void *work(void *argument) {
  struct worker *worker = argument;
  worker->result = cu.cuCtxSetCurrent(context);
  if (worker->result == SUCCESS) worker->result = worker->job(worker->request);
  return NULL;
}

int on_threads(uint64_t count, int (*job)(const struct request *), const struct request *request) {
  struct worker workers[MOST_THREADS];
  int result = SUCCESS;
  if (count == 0 || count > MOST_THREADS) fail("bad count of threads", request->word);
  for (uint64_t i = 0; i < count; i++) {
    workers[i] = (struct worker){.job = job, .request = request};
    if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0) fail("cannot start", "a thread");
  }
  for (uint64_t i = 0; i < count; i++) {
    pthread_join(workers[i].thread, NULL);
    if (workers[i].result != SUCCESS) result = workers[i].result;
  }
  return result;
}

static int run_command(char *line) {
  static const struct command *const tables[] = {context_commands, memory_commands,  mapping_commands,
                                                 work_commands,    capture_commands, report_commands,
                                                 overhead_commands};
  struct request request = {0};
  char *rest, *name = strtok_r(line, " \n", &rest);
  unsigned count = 0;
  for (char *token; count < 4 && (token = strtok_r(NULL, " \n", &rest));) {
    if (*token >= '0' && *token <= '9') request.numbers[count++] = strtoull(token, NULL, 10);
    else snprintf(request.word, sizeof request.word, "%s", token);
  }
  for (size_t i = 0; name && i < sizeof tables / sizeof *tables; i++)
    for (const struct command *command = tables[i]; command->name; command++)
      if (strcmp(command->name, name) == 0) return command->run(&request);
  fail("no such command", line);
}

int main(int argc, char **argv) {
  if (argc < 2) fail("usage", "probe ROUTE [ptsz]");
  find_functions(argv[1], argc > 2);
  if (cu.cuInit(0) != SUCCESS) fail("failed", "cuInit");
  for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) printf("%d\n", run_command(line));
  return 0;
}
