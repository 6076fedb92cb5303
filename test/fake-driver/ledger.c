#include "ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A lock starts at minor << GPU_SHIFT | busy << BUSY_SHIFT | slot << SLOT_SHIFT, and has a byte for each MiB. */
#define GPU_SHIFT 58
#define BUSY_SHIFT 51
#define SLOT_SHIFT 21
/* Past the last GPU's range, each GPU has one byte, which the processes that have it open lock. */
#define ATTACHED_START ((off_t)MAX_GPUS << GPU_SHIFT)

/* Unlike F_GETLK, this one also names the asker's own locks. Only Linux has it. */
#ifndef F_OFD_GETLK
#define F_OFD_GETLK F_GETLK
#endif

/* compile.ts writes the root into the compiled file. It is not constant, so that the compiler cannot inline it. */
__attribute__((used)) static char built_root[PATH_MAX] = BUILT_ROOT;

void ledger_find_root(const char *path, char *root) {
  snprintf(root, PATH_MAX, "%s", path);
  for (char *slash; (slash = strrchr(root, '/'));) {
    char file[2 * PATH_MAX];
    *slash = '\0';
    snprintf(file, sizeof file, "%s/%s", root, LEDGER_PATH);
    if (access(file, F_OK) == 0) return;
  }
  snprintf(root, PATH_MAX, "%s", built_root);
}

bool ledger_open(struct ledger *ledger, const char *root) {
  char path[PATH_MAX], text[MAX_GPUS * 256] = {0}, *rest;
  if (snprintf(path, sizeof path, "%s/%s", root, LEDGER_PATH) >= (int)sizeof path) return false;
  ledger->fd = open(path, O_RDONLY | O_CLOEXEC);
  if (ledger->fd < 0) return false;
  if (read(ledger->fd, text, sizeof text - 1) < 0) {
    close(ledger->fd);
    return false;
  }
  ledger->count = 0;
  for (char *line = strtok_r(text, "\n", &rest); line && ledger->count < MAX_GPUS;
       line = strtok_r(NULL, "\n", &rest)) {
    struct gpu *gpu = &ledger->gpus[ledger->count];
    if (sscanf(line, "%u %" SCNu64 " %" SCNu64 " %95s %95[^\n]", &gpu->minor, &gpu->total, &gpu->reserved,
               gpu->uuid, gpu->name) == 5)
      ledger->count++;
  }
  return true;
}

/* F_GETLK names any one lock in a range, so the parts on both sides of it are searched again. */
static unsigned collect(int fd, off_t start, off_t end, struct holder *holders, unsigned count) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = end - start};
  if (start >= end || count == MAX_HOLDERS) return count;
  if (fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK || lock.l_len == 0) return count;
  holders[count++] = (struct holder){(unsigned)lock.l_pid, (uint64_t)lock.l_len * MIB,
                                     (unsigned)(lock.l_start >> BUSY_SHIFT) & 127};
  count = collect(fd, start, lock.l_start, holders, count);
  return collect(fd, lock.l_start + lock.l_len, end, holders, count);
}

unsigned ledger_holders(const struct ledger *ledger, const struct gpu *gpu, struct holder *holders) {
  return collect(ledger->fd, (off_t)gpu->minor << GPU_SHIFT, (off_t)(gpu->minor + 1) << GPU_SHIFT, holders, 0);
}

uint64_t ledger_used(const struct ledger *ledger, const struct gpu *gpu) {
  struct holder holders[MAX_HOLDERS];
  uint64_t used = 0;
  for (unsigned i = ledger_holders(ledger, gpu, holders); i > 0; i--) used += holders[i - 1].bytes;
  return used;
}

bool ledger_set_limit(const char *root, const struct gpu *gpu, uint64_t cgroup, uint64_t bytes) {
  char path[2 * PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", root, LEDGER_PATH);
  FILE *file = fopen(path, "a");
  if (!file) return false;
  fprintf(file, "limit %u %" PRIu64 " %" PRIu64 "\n", gpu->minor, cgroup, bytes);
  return fclose(file) == 0;
}

/* Finds the first limit at or after `*offset`, and moves that past it. */
static bool next_limit(const struct ledger *ledger, off_t *offset, unsigned *minor, uint64_t *cgroup, uint64_t *bytes) {
  for (;;) {
    char line[256] = {0};
    char *end = pread(ledger->fd, line, sizeof line - 1, *offset) > 0 ? strchr(line, '\n') : NULL;
    if (!end) return false;
    *offset += end + 1 - line;
    if (sscanf(line, "limit %u %" SCNu64 " %" SCNu64, minor, cgroup, bytes) == 3) return true;
  }
}

bool ledger_limit(const struct ledger *ledger, const struct gpu *gpu, uint64_t cgroup, uint64_t *bytes) {
  bool found = false;
  unsigned minor;
  uint64_t of, limit;
  for (off_t offset = 0; next_limit(ledger, &offset, &minor, &of, &limit);) {
    if (minor != gpu->minor || of != cgroup) continue;
    *bytes = limit;
    found = true;
  }
  return found;
}

/* The nearest cgroup of a process that has a limit, or 0. */
static uint64_t limited_cgroup(const struct ledger *ledger, const struct gpu *gpu, unsigned pid, uint64_t *bytes) {
  char line[PATH_MAX], dir[PATH_MAX + 16] = "";
  snprintf(line, sizeof line, "/proc/%u/cgroup", pid);
  FILE *file = fopen(line, "r");
  if (!file) return 0;
  while (fgets(line, sizeof line, file))
    if (strncmp(line, "0::", 3) == 0) snprintf(dir, sizeof dir, "/sys/fs/cgroup%.*s", (int)strcspn(line + 3, "\n"), line + 3);
  fclose(file);
  for (struct stat folder; strlen(dir) >= strlen("/sys/fs/cgroup"); *strrchr(dir, '/') = '\0')
    if (stat(dir, &folder) == 0 && ledger_limit(ledger, gpu, folder.st_ino, bytes)) return folder.st_ino;
  return 0;
}

static bool fits_limit(const struct ledger *ledger, const struct gpu *gpu, uint64_t more) {
  unsigned minor;
  uint64_t cgroup, limit, ignored;
  if (!next_limit(ledger, &(off_t){0}, &minor, &cgroup, &limit)) return true;
  if (!(cgroup = limited_cgroup(ledger, gpu, (unsigned)getpid(), &limit))) return true;
  struct holder holders[MAX_HOLDERS];
  for (unsigned i = ledger_holders(ledger, gpu, holders); i > 0; i--)
    if (limited_cgroup(ledger, gpu, holders[i - 1].pid, &ignored) == cgroup) more += holders[i - 1].bytes;
  return more <= limit;
}

/* Read locks do not exclude each other and every container has a pid 1, so the slot is drawn by lot. */
static bool draw_slot(const struct gpu *gpu, unsigned busy, struct stake *stake) {
  uint32_t slot;
  FILE *random = fopen("/dev/urandom", "rb");
  if (!random) return false;
  bool drawn = fread(&slot, sizeof slot, 1, random) == 1;
  fclose(random);
  if (drawn) stake->start = (off_t)gpu->minor << GPU_SHIFT | (off_t)busy << BUSY_SHIFT | (off_t)(slot >> 2) << SLOT_SHIFT;
  return drawn;
}

static bool set_lock(const struct ledger *ledger, short type, off_t start, uint64_t mib) {
  struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = (off_t)mib};
  return fcntl(ledger->fd, F_SETLK, &lock) == 0;
}

bool ledger_attach(const struct ledger *ledger, const struct gpu *gpu) {
  return set_lock(ledger, F_RDLCK, ATTACHED_START + gpu->minor, 1);
}

bool ledger_in_use(const struct ledger *ledger, const struct gpu *gpu) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = ATTACHED_START + gpu->minor, .l_len = 1};
  return fcntl(ledger->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK || ledger_used(ledger, gpu) > 0;
}

static bool grow(const struct ledger *ledger, const struct gpu *gpu, const struct stake *stake, uint64_t mib) {
  /* flock is independent of the byte locks, and keeps two processes from taking the same room. */
  while (flock(ledger->fd, LOCK_EX) < 0 && errno == EINTR) continue;
  bool fits = mib < UINT64_C(1) << SLOT_SHIFT &&
              ledger_used(ledger, gpu) + (mib - stake->mib) * MIB <= gpu->total - gpu->reserved &&
              fits_limit(ledger, gpu, (mib - stake->mib) * MIB);
  bool grown = fits && set_lock(ledger, F_RDLCK, stake->start, mib);
  flock(ledger->fd, LOCK_UN);
  if (!fits) errno = ENOMEM;
  return grown;
}

bool ledger_hold(const struct ledger *ledger, const struct gpu *gpu, uint64_t mib, unsigned busy) {
  struct stake stake = {0};
  return draw_slot(gpu, busy, &stake) && grow(ledger, gpu, &stake, mib);
}

bool ledger_stake(const struct ledger *ledger, const struct gpu *gpu, struct stake *stake, uint64_t mib) {
  if (stake->mib == 0 && !draw_slot(gpu, 0, stake)) return false;
  if (mib > stake->mib && !grow(ledger, gpu, stake, mib)) return false;
  if (mib < stake->mib && !set_lock(ledger, F_UNLCK, stake->start + (off_t)mib, stake->mib - mib)) return false;
  stake->mib = mib;
  return true;
}
