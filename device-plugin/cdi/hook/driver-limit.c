// Holds a container back until the agent has set the driver's limit on its cgroup, or has found that it cannot and
// said why. The agent sets a limit late where it has missed the start.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "attempt.h"
#include "bytes.h"
#include "commands.h"
#include "container-config.h"

/** Enough for one agent to take over from another, and well inside kubelet's two minutes for a start. */
#define TIMEOUT_MS 30000
/** For a container that gets no limit. It does not wait for an agent that is down, and only this long for a frozen one. */
#define ONCE_TIMEOUT_MS 2000
#define RETRY_MS 250
#define GO_AHEAD "HTTP/1.1 200"

struct question {
  bool is_once;
  const char *socket, *allocation;
};

static void give_up(int signal_number) {
  (void)signal_number;
  _exit(0);
}

static void give_up_after(long ms) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  signal(SIGALRM, give_up);
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {ms / 1000, ms % 1000 * 1000 + 1}}, NULL);
}

/** Whether the agent lets the container start. */
static bool ask(const char *path, struct bytes head, struct bytes state) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncat(address.sun_path, path, sizeof address.sun_path - 1);
  char answer[sizeof GO_AHEAD] = "";
  const int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0 && write_all(fd, head) && write_all(fd, state))
    recv(fd, answer, sizeof answer - 1, MSG_WAITALL);
  close(fd);
  return equals(answer, GO_AHEAD);
}

static void wait_for_agent(void *argument) {
  const struct question *question = argument;
  const struct bytes state = read_all(STDIN_FILENO, MAX_JSON_BYTES);
  const struct bytes head = bytes_of(text(
      "POST /%s HTTP/1.1\r\nHost: agent\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n", question->allocation,
      state.size));
  const char *folder = folder_of(question->socket);
  // Specs outlive the flag. An agent that runs without it removes the folder.
  while (access(folder, F_OK) == 0 && !ask(question->socket, head, state) && !question->is_once)
    usleep(RETRY_MS * 1000);
}

int run_driver_limit(char **arguments) {
  const bool is_once = *arguments && equals(*arguments, "--once");
  arguments += is_once;
  if (!arguments[0] || !arguments[1]) return BAD_USAGE;
  signal(SIGPIPE, SIG_IGN);
  give_up_after(arguments[2] ? atol(arguments[2]) : is_once ? ONCE_TIMEOUT_MS : TIMEOUT_MS);
  attempt(wait_for_agent, &(struct question){is_once, arguments[0], arguments[1]});
  return 0;
}
