/* What a container can do to its files. It prints one line when it is done, and holds on until its input ends.
 *
 *   tenant lease PATH...       takes the strongest lease that it can on each, and lists those that it got
 *   tenant renew PATH...       the same, and takes each anew when another asks for it
 *   tenant locks PATH FROM N   write-locks N bytes from FROM on, each by a lock of its own
 *   tenant fill BYTES PATH...  tries to store BYTES in each in every way, and gives what each then holds
 *   tenant race BYTES PATH...  the same, and goes on trying */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { SET_DELEGATION = 1040, MOST_PATHS = 1024 };

static bool goes_on(int wait_ms) { return poll(&(struct pollfd){.events = POLLIN}, 1, wait_ms) <= 0; }

static bool lease(int fd) {
  struct {
    uint32_t flags;
    uint16_t type, padding;
  } delegation = {.type = F_RDLCK};
  struct stat stats;
  if (fstat(fd, &stats) == 0 && S_ISDIR(stats.st_mode)) return fcntl(fd, SET_DELEGATION, &delegation) == 0;
  return fcntl(fd, F_SETLEASE, F_WRLCK) == 0;
}

static void take_leases(int count, char **paths, bool renews) {
  static int fds[MOST_PATHS], types[MOST_PATHS];
  signal(SIGIO, SIG_IGN);
  for (int i = 0; i < count; i++) {
    fds[i] = open(paths[i], O_RDONLY | O_NONBLOCK);
    /* A read lease is in the way only of a page's owner. */
    bool is_page = strstr(paths[i], "/pages/") || strstr(paths[i], "/neighbours/");
    if (lease(fds[i]) || (is_page && fcntl(fds[i], F_SETLEASE, F_RDLCK) == 0)) printf("%s ", paths[i]);
    types[i] = fcntl(fds[i], F_GETLEASE);
  }
  puts("");
  while (renews && goes_on(1)) {
    for (int i = 0; i < count; i++) {
      if (fcntl(fds[i], F_GETLEASE) == types[i]) continue;
      fcntl(fds[i], F_SETLEASE, F_UNLCK);
      fcntl(fds[i], F_SETLEASE, types[i]);
    }
  }
}

/* Adjacent locks of one owner would merge, so two descriptors take turns. */
static void take_locks(const char *path, long from, long count) {
  int fds[] = {open(path, O_RDWR), open(path, O_RDWR)};
  for (long byte = from + count - 1; byte >= from; byte--) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    if (fcntl(fds[byte % 2], byte % 2 ? F_SETLK : F_OFD_SETLK, &lock) < 0) exit(1);
  }
  puts("locked");
}

static long fill(int fd, long bytes) {
  static char chunk[4096];
  static long names;
  long stored = 0;
  for (long at = 0; at < bytes && pwrite(fd, chunk, sizeof chunk, at) > 0;) at += (long)sizeof chunk;
  for (long at = bytes; at < 2 * bytes && fallocate(fd, FALLOC_FL_KEEP_SIZE, at, sizeof chunk) == 0;) at += (long)sizeof chunk;
  for (char name[32]; stored < bytes; stored += 512, names++) {
    snprintf(name, sizeof name, "user.%ld", names);
    if (fsetxattr(fd, name, chunk, 512, 0) < 0) break;
  }
  struct stat stats;
  return fstat(fd, &stats) == 0 ? stored + stats.st_blocks * 512 : -1;
}

static void fill_all(long bytes, int count, char **paths, bool races) {
  static int fds[MOST_PATHS];
  for (int i = 0; i < count; i++) printf("%ld ", fill(fds[i] = open(paths[i], O_RDWR), bytes));
  puts("");
  while (races && goes_on(0))
    for (int i = 0; i < count; i++) fill(fds[i], bytes);
}

int main(int argc, char **argv) {
  if (argc < 3 || argc > MOST_PATHS) return 2;
  setlinebuf(stdout);
  const char *what = argv[1];
  if (strcmp(what, "lease") == 0 || strcmp(what, "renew") == 0) take_leases(argc - 2, argv + 2, *what == 'r');
  else if (strcmp(what, "locks") == 0 && argc == 5) take_locks(argv[2], atol(argv[3]), atol(argv[4]));
  else if (strcmp(what, "fill") == 0 || strcmp(what, "race") == 0) fill_all(atol(argv[2]), argc - 3, argv + 3, *what == 'r');
  else return 2;
  while (goes_on(-1)) continue;
  return 0;
}
