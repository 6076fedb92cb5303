#include "neighbours.h"

#include <dirent.h>
#include <string.h>

#include "clock.h"
#include "limits-file.h"
#include "shared-file.h"

/* A share is at least 1% of the GPU, and init containers come on top. */
enum { MAX_NEIGHBOURS = 256 };
#define LONGEST_BACKLOG (2 * SECOND)
/* Stale pages are read this seldom. */
#define IDLE_INTERVAL (2 * MILLISECOND)

/* Containers of different releases meet here, so fields are only ever added. A torn read costs one wrong look. */
struct page {
  int64_t written_at, owed;
  uint32_t claim, busy, hungry, lightness;
  int64_t backlog;
};

static volatile struct page *own;
static struct neighbour {
  int fd;
  bool active;
} neighbours[MAX_NEIGHBOURS];
static int count;
static int64_t all_read_at;

bool neighbours_open(void) {
  int fd;
  if (!own && (own = map_shared_file(SHARE_FOLDER "/page", sizeof *own, &fd))) close(fd);
  return own;
}

void neighbours_tell(const struct standing *standing, int64_t now) {
  own->owed = standing->owed;
  own->claim = standing->claim;
  own->busy = standing->busy;
  own->hungry = standing->hungry;
  own->lightness = (uint32_t)standing->lightness;
  own->written_at = now;
}

void neighbours_expect(int64_t backlog) { own->backlog = backlog; }

bool neighbours_rescan(const char *own_name) {
  while (count > 0) close(neighbours[--count].fd);
  DIR *folder = opendir(SHARE_FOLDER "/neighbours");
  if (!folder) return true;
  for (struct dirent *entry; count < MAX_NEIGHBOURS && (entry = readdir(folder));) {
    if (entry->d_name[0] == '.' || strcmp(entry->d_name, own_name) == 0) continue;
    /* A lease that its owner holds on a page would make a blocking open wait. */
    int fd = openat(dirfd(folder), entry->d_name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0) neighbours[count++] = (struct neighbour){.fd = fd, .active = true};
  }
  closedir(folder);
  return count > 0;
}

struct rivals neighbours_read(int64_t now) {
  struct rivals rivals = NO_RIVALS;
  bool all = now - all_read_at >= IDLE_INTERVAL;
  if (all) all_read_at = now;
  for (struct neighbour *neighbour = neighbours; neighbour < neighbours + count; neighbour++) {
    if (!all && !neighbour->active) continue;
    /* Read and not mapped: touching a mapping whose file was truncated raises SIGBUS. */
    struct page page = {0};
    neighbour->active = pread(neighbour->fd, &page, sizeof page, 0) >= (ssize_t)offsetof(struct page, backlog) &&
                        page.written_at > now - STALE - clamp(page.backlog, 0, LONGEST_BACKLOG) && page.written_at < now + STALE;
    if (!neighbour->active) continue;
    rivals_add(&rivals, &(struct standing){page.claim, page.busy, page.hungry, page.owed, page.lightness});
  }
  return rivals;
}
