// The program that a runtime runs on the node, as root, while it creates a GPU container. It is static, as the node
// may have any C library. `linker` and `driver-limit` are OCI createRuntime hooks, with the container's state as
// input. They fail only on wrong arguments, since a failure counts as a crash of the container.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "attempt.h"
#include "commands.h"
#include "link-library.h"

static const char USAGE[] =
    "usage: runtime-hook linker --driver-version=VERSION [--brand=N]... [--stand-in] ERROR-FILE MOUNT-FOLDER NAME...\n"
    "       runtime-hook driver-limit [--once] SOCKET ALLOCATION [TIMEOUT-MS]\n"
    "       runtime-hook link-library LIBRARY SONAME STAND-IN\n"
    "       runtime-hook probe\n";

/** For the agent, which mounts the result in place of the node's library. */
static int print_link_library(const char *library, const char *soname, const char *stand_in) {
  // A container may hold a lease on the node's driver, which would make a blocking open wait.
  const int fd = open(library, O_RDONLY | O_NONBLOCK);
  if (fd < 0) fail("%s", strerror(errno));
  return write_all(STDOUT_FILENO, link_library(read_exports(fd), soname, stand_in)) ? 0 : 1;
}

int main(int count, char **arguments) {
  const char *command = count > 1 ? arguments[1] : "";
  int status = BAD_USAGE;
  if (equals(command, "linker")) status = run_linker(arguments + 2);
  if (equals(command, "driver-limit")) status = run_driver_limit(arguments + 2);
  if (equals(command, "link-library") && count == 5)
    status = print_link_library(arguments[2], arguments[3], arguments[4]);
  if (equals(command, "probe")) status = 0;
  if (status == BAD_USAGE) fputs(USAGE, stderr);
  return status;
}
