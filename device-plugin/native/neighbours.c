#include "neighbours.h"

#include <dirent.h>
#include <string.h>

#include "clock.h"
#include "limits-file.h"
#include "shared-file.h"

/* A share is at least 1% of the GPU, and init containers come on top. */
enum { MAX_NEIGHBOURS = 256 };
#define MAX_BACKLOG (2 * SECOND)
/* Stale pages are read this seldom. */
#define IDLE_INTERVAL (2 * MILLISECOND)

/* Containers of different releases read each other's pages, so fields are only ever added. A torn read spoils one poll. */
struct page {
  int64_t written_at, owed;
  uint32_t turn, busy, over_floor, weight_discount;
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

void neighbours_publish(const struct pace_status *status, int64_t now) {
  own->owed = status->owed;
  own->turn = status->turn;
  own->busy = status->busy;
  own->over_floor = status->over_floor;
  own->weight_discount = (uint32_t)status->weight_discount;
  own->written_at = now;
}

void neighbours_publish_backlog(int64_t backlog) { own->backlog = backlog; }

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

struct contention neighbours_read(int64_t now) {
  struct contention others = NO_CONTENTION;
  bool all = now - all_read_at >= IDLE_INTERVAL;
  if (all) all_read_at = now;
  for (struct neighbour *neighbour = neighbours; neighbour < neighbours + count; neighbour++) {
    if (!all && !neighbour->active) continue;
    /* Read and not mapped: touching a mapping whose file was truncated raises SIGBUS. */
    struct page page = {0};
    neighbour->active = pread(neighbour->fd, &page, sizeof page, 0) >= (ssize_t)offsetof(struct page, backlog) &&
                        page.written_at > now - STALE - clamp(page.backlog, 0, MAX_BACKLOG) && page.written_at < now + STALE;
    if (!neighbour->active) continue;
    contention_add(&others, &(struct pace_status){page.turn, page.busy, page.over_floor, page.owed, page.weight_discount});
  }
  return others;
}
