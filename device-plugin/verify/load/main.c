/* The load of `ration verify` and of the pacing benchmark. It makes a context on the first visible GPU, prints
 * that GPU's UUID, and then runs a command on each line of stdin. With `--ptx` it only prints its kernel. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "commands.h"
#include "driver.h"

static const struct command {
  const char *name;
  void (*run)(const char *arguments);
} commands[] = {
    {"run", run_steps}, {"take", take_memory}, {"release", release_memory}, {"free", print_free_memory}, {0},
};

static void print_uuid(void) {
  unsigned char uuid[16];
  MUST(cuDeviceGetUuid, uuid, 0);
  printf("{\"uuid\": \"GPU");
  for (int i = 0; i < 16; i++) printf("%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", uuid[i]);
  puts("\"}");
}

int main(int argc, char **argv) {
  if (argc == 2 && strcmp(argv[1], "--ptx") == 0) return fputs(PTX, stdout) == EOF;
  if (argc != 1) fail("this program is a part of `ration verify`");
  /* It must not stay on the GPU if its parent is killed. */
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setlinebuf(stdout);
  driver_open();
  print_uuid();
  for (char line[512]; fgets(line, sizeof line, stdin);) {
    size_t length = strcspn(line, " \n");
    const struct command *command = commands;
    while (command->name && (strlen(command->name) != length || strncmp(command->name, line, length))) command++;
    if (!command->name) fail("there is no such command: %s", line);
    command->run(line + length);
  }
  return 0;
}
