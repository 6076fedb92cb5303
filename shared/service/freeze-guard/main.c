// `freeze-guard NAME TICK-MS` ends its parent once that has stopped writing to its stdin and is not merely short of
// CPU or memory. It exits when its parent does.
//
// It counts its own ticks and reads no clock, so a pause of the whole machine counts as one tick.
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  // The parent writes every five ticks.
  OVERDUE_TICKS = 6,
  SILENT_TICKS = 25,
  // Of the overdue time, a frozen parent has spent this much with no thread that could run, or this much on a CPU.
  BLOCKED_TICKS = 15,
  BUSY_TICKS = 5,
};

struct stat_line {
  char state;
  unsigned long major_faults, cpu_ms;
};

static pid_t parent;
static int tick_ms;

// All zero if the file cannot be read.
static struct stat_line read_stat(const char *path) {
  struct stat_line line = {0};
  char text[1024] = "";
  int fd = open(path, O_RDONLY);
  if (fd < 0) return line;
  // The command's name, in brackets, may hold any character.
  const char *rest = read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
  close(fd);
  unsigned long user = 0, system = 0;
  if (rest) sscanf(rest, ") %c %*d %*d %*d %*d %*d %*u %*u %*u %lu %*u %lu %lu", &line.state, &line.major_faults, &user, &system);
  line.cpu_ms = (user + system) * 1000 / sysconf(_SC_CLK_TCK);
  return line;
}

static struct stat_line read_parent(void) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/stat", parent);
  return read_stat(path);
}

// Visits the parent's threads until `visit` gives true, and says whether it did.
static bool any_thread(bool (*visit)(pid_t)) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/task", parent);
  DIR *threads = opendir(path);
  if (!threads) return false;
  bool found = false;
  for (struct dirent *entry; !found && (entry = readdir(threads));)
    if (atoi(entry->d_name) > 0) found = visit(atoi(entry->d_name));
  closedir(threads);
  return found;
}

static bool can_run(pid_t thread) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/task/%d/stat", parent, thread);
  return read_stat(path).state == 'R';
}

static bool send_alarm(pid_t thread) {
  syscall(SYS_tgkill, parent, thread, SIGALRM);
  return false;
}

static bool hears_parent_within(int ticks) {
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  bool heard = poll(&input, 1, ticks * tick_ms) > 0;
  char beats[256];
  if ((heard && read(STDIN_FILENO, beats, sizeof beats) <= 0) || getppid() != parent) exit(0);
  return heard;
}

// Watches a parent that is overdue. Gives how it is frozen, or NULL once it has written again.
static const char *diagnose(void) {
  const struct stat_line first = read_parent();
  struct stat_line last = first;
  for (int silent = OVERDUE_TICKS + 1, blocked = 0; !hears_parent_within(1); silent++) {
    const struct stat_line now = read_parent();
    // The event loop may be waiting for a starved thread of the garbage collector, or for its own pages.
    if (!any_thread(can_run) && now.major_faults == last.major_faults) blocked++;
    last = now;
    if (silent < SILENT_TICKS) continue;
    if (blocked >= BLOCKED_TICKS) return now.state == 'T' || now.state == 't' ? "stopped" : "blocked";
    if (now.cpu_ms >= first.cpu_ms + (unsigned long)BUSY_TICKS * tick_ms) return "spinning";
  }
  return NULL;
}

// A line like the agent's own. A full pipe may be what has frozen the agent, so this does not wait for room.
static void log_end(const char *name, const char *how) {
  struct pollfd output = {.fd = STDOUT_FILENO, .events = POLLOUT};
  if (poll(&output, 1, 0) <= 0) return;
  char when[32];
  time_t now = time(NULL);
  struct tm parts;
  strftime(when, sizeof when, "%FT%T.000Z", gmtime_r(&now, &parts));
  dprintf(STDOUT_FILENO,
          "{\"level\":\"error\",\"time\":\"%s\",\"name\":\"%s\",\"reason\":\"%s\",\"msg\":\"the agent is frozen; ending it\"}\n",
          when, name, how);
}

int main(int argc, char **argv) {
  if (argc != 3 || (tick_ms = atoi(argv[2])) <= 0) {
    fputs("usage: freeze-guard NAME TICK-MS\n", stderr);
    return 2;
  }
  parent = getppid();
  signal(SIGPIPE, SIG_IGN);
  // systemd signals a whole service, and an agent can freeze as it stops.
  signal(SIGTERM, SIG_IGN);

  const char *how = NULL;
  while (!how)
    if (!hears_parent_within(OVERDUE_TICKS)) how = diagnose();

  kill(parent, SIGKILL);
  log_end(argv[1], how);
  // The first process of a pid namespace gets no SIGKILL from within it. It exits at SIGALRM instead, in whichever
  // thread can still take a signal.
  if (parent == 1) {
    any_thread(send_alarm);
    kill(parent, SIGCONT);
  }
  return 0;
}
