/* The fake driver's workload. It bears this name so that it reaches a container as the real program does.
 *
 *   nvidia-smi -L                      lists the GPUs that this container may use
 *   nvidia-smi --hold MIB [N [BUSY]]   holds MIB MiB on the Nth of them until it is killed, and passes for
 *                                      running kernels BUSY percent of the time
 *   nvidia-smi --gpu-reset -i N        fails if a process has the Nth of them open, through NVML or for its memory
 *
 * As with the real driver, a GPU is usable only where its device node and nvidiactl can be opened. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ledger.h"

static bool can_open(const char *root, const char *node) {
  char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/dev/%s", root, node);
  int fd = open(path, O_RDWR);
  return fd >= 0 && close(fd) == 0;
}

static bool parse_count(const char *text, unsigned long *count) {
  char *end;
  *count = strtoul(text, &end, 10);
  return *text >= '0' && *text <= '9' && *end == '\0';
}

/* As a container's pid 1, a process gets only the signals that it handles. */
static void stop(int signal) {
  (void)signal;
  _exit(0);
}

int main(int argc, char **argv) {
  unsigned long mib = 0, index = 0, busy = 0;
  bool list = argc == 1 || (argc == 2 && strcmp(argv[1], "-L") == 0);
  bool hold = argc >= 3 && argc <= 5 && strcmp(argv[1], "--hold") == 0 && parse_count(argv[2], &mib) &&
              mib > 0 && (argc < 4 || parse_count(argv[3], &index)) &&
              (argc < 5 || (parse_count(argv[4], &busy) && busy <= 100));
  bool reset = argc == 4 && strcmp(argv[1], "--gpu-reset") == 0 && strcmp(argv[2], "-i") == 0 &&
               parse_count(argv[3], &index);
  if (!list && !hold && !reset) {
    fputs("usage: nvidia-smi -L | --hold MIB [GPU [BUSY-PERCENT]] | --gpu-reset -i GPU\n", stderr);
    return 2;
  }

  /* Run as ROOT/usr/bin/nvidia-smi it looks under ROOT, which lets a folder act as a container. */
  char root[PATH_MAX] = "";
  const char *suffix = "/usr/bin/nvidia-smi";
  int length = (int)strlen(argv[0]) - (int)strlen(suffix);
  if (length > 0 && strcmp(argv[0] + length, suffix) == 0) snprintf(root, sizeof root, "%.*s", length, argv[0]);

  struct ledger ledger;
  if (!can_open(root, "nvidiactl") || !ledger_open(&ledger, root)) {
    fputs("nvidia-smi: cannot reach the driver\n", stderr);
    return 1;
  }
  const struct gpu *usable[MAX_GPUS];
  unsigned count = 0;
  for (unsigned i = 0; i < ledger.count; i++) {
    char node[24];
    snprintf(node, sizeof node, "nvidia%u", ledger.gpus[i].minor);
    if (can_open(root, node)) usable[count++] = &ledger.gpus[i];
  }

  if (list) {
    for (unsigned i = 0; i < count; i++) printf("GPU %u: %s (UUID: %s)\n", i, usable[i]->name, usable[i]->uuid);
    return 0;
  }
  if (index >= count) {
    fprintf(stderr, "nvidia-smi: there is no GPU %lu: %u usable here\n", index, count);
    return 1;
  }
  if (reset) {
    bool in_use = ledger_in_use(&ledger, usable[index]);
    printf(in_use ? "GPU %lu is in use by another process\n" : "GPU %lu was reset\n", index);
    return in_use;
  }
  signal(SIGTERM, stop);
  signal(SIGINT, stop);
  if (!ledger_hold(&ledger, usable[index], mib, (unsigned)busy)) {
    fprintf(stderr, "nvidia-smi: cannot hold %lu MiB: %s\n", mib, errno == ENOMEM ? "out of memory" : strerror(errno));
    return 1;
  }
  printf("holding %lu MiB on %s\n", mib, usable[index]->uuid);
  fflush(stdout);
  for (;;) pause();
}
