#include "timeline.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* With this cost of a switch, two clients that always have work get 45.9% each, as on an H200. */
enum { CLIENTS = 64, SLICE_NS = 2000000, SWITCH_NS = 179000, ROLL_CALL_NS = 5000000, STAMPS = 128 };

/* A lane's latest stamps. Each holds a position until it is reached, and then the time. */
struct stamps {
  uint64_t asked, reached;
  int64_t values[STAMPS];
};

struct client {
  int64_t queued[LANES], done[LANES];
  struct stamps stamps[LANES];
};

struct schedule {
  /* `time` runs ahead of the clock during a switch. */
  int64_t time, slice_left, roll_call;
  int running, seats;
  struct client clients[CLIENTS];
};

int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* A client holds a lock on the byte with its number, which the kernel drops when its process ends. */
static struct flock seat(int client, short type) {
  return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = client, .l_len = 1};
}

/* The schedule's own lock lies past the seats. The caller's lock keeps its other threads out. */
static void guard(const struct timeline *timeline, short type) {
  struct flock lock = seat(CLIENTS + 1, type);
  while (fcntl(timeline->fd, F_SETLKW, &lock) < 0 && errno == EINTR) continue;
}

static bool is_present(const struct timeline *timeline, int client) {
  struct flock lock = seat(client, F_WRLCK);
  return fcntl(timeline->fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

static int busy_lanes(const struct client *client) {
  int count = 0;
  for (int lane = 0; lane < LANES; lane++) count += client->done[lane] < client->queued[lane];
  return count;
}

static void drop_work(struct client *client) {
  for (int lane = 0; lane < LANES; lane++) client->done[lane] = client->queued[lane];
}

static void reach_stamps(struct client *client, int lane, int64_t time, int64_t lanes) {
  struct stamps *stamps = &client->stamps[lane];
  for (; stamps->reached < stamps->asked; stamps->reached++) {
    int64_t *value = &stamps->values[stamps->reached % STAMPS];
    if (*value > client->done[lane]) return;
    *value = time - (client->done[lane] - *value) * lanes;
  }
}

/* Runs a busy client for about `most`, or until a lane runs dry, and gives the time that took. */
static int64_t run(struct client *client, int64_t time, int64_t most) {
  int64_t lanes = busy_lanes(client), each = (most + lanes - 1) / lanes;
  for (int lane = 0; lane < LANES; lane++) {
    int64_t left = client->queued[lane] - client->done[lane];
    if (left > 0 && left < each) each = left;
  }
  for (int lane = 0; lane < LANES; lane++) {
    if (client->done[lane] == client->queued[lane]) continue;
    client->done[lane] += each;
    reach_stamps(client, lane, time + each * lanes, lanes);
  }
  return each * lanes;
}

static bool start_slice(struct schedule *schedule) {
  for (int step = 1; step <= schedule->seats; step++) {
    int next = (schedule->running + step) % schedule->seats;
    if (!busy_lanes(&schedule->clients[next])) continue;
    if (next != schedule->running) schedule->time += SWITCH_NS;
    schedule->running = next;
    schedule->slice_left = SLICE_NS;
    return true;
  }
  return false;
}

static void advance(struct schedule *schedule, int64_t now) {
  while (schedule->time < now) {
    struct client *client = &schedule->clients[schedule->running];
    /* A client that runs dry loses the rest of its slice, which is why short steps lose to long ones. */
    if (schedule->slice_left > 0 && busy_lanes(client)) {
      int64_t behind = now - schedule->time;
      int64_t took = run(client, schedule->time, behind < schedule->slice_left ? behind : schedule->slice_left);
      schedule->time += took;
      schedule->slice_left -= took;
    } else if (!start_slice(schedule)) {
      schedule->time = now;
    }
  }
}

/* Locks the schedule and brings it up to date. */
static struct schedule *lock_and_advance(struct timeline *timeline) {
  struct schedule *schedule = timeline->schedule;
  guard(timeline, F_WRLCK);
  int64_t now = now_ns();
  /* A schedule from before the machine's last start lies in the future. */
  if (schedule->time > now + SLICE_NS) *schedule = (struct schedule){0};
  if (now >= schedule->roll_call) {
    schedule->roll_call = now + ROLL_CALL_NS;
    for (int i = 0; i < schedule->seats; i++)
      if (busy_lanes(&schedule->clients[i]) && !is_present(timeline, i)) drop_work(&schedule->clients[i]);
  }
  advance(schedule, now);
  return schedule;
}

bool timeline_open(struct timeline *timeline, const char *root, const char *uuid) {
  char path[PATH_MAX + 128];
  snprintf(path, sizeof path, "%s/dev/shm/fake-%s", root, uuid);
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (fd < 0) fd = memfd_create("fake-gpu", MFD_CLOEXEC);
  if (fd < 0) return false;
  struct schedule *schedule = MAP_FAILED;
  if (ftruncate(fd, sizeof *schedule) == 0)
    schedule = mmap(NULL, sizeof *schedule, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (schedule == MAP_FAILED) {
    close(fd);
    return false;
  }
  *timeline = (struct timeline){schedule, fd};
  return true;
}

int timeline_join(struct timeline *timeline) {
  struct schedule *schedule = lock_and_advance(timeline);
  int client = 0;
  while (client < CLIENTS && is_present(timeline, client)) client++;
  struct flock lock = seat(client, F_WRLCK);
  bool seated = client < CLIENTS && fcntl(timeline->fd, F_SETLK, &lock) == 0;
  if (seated) {
    schedule->clients[client] = (struct client){0};
    if (client >= schedule->seats) schedule->seats = client + 1;
  }
  guard(timeline, F_UNLCK);
  return seated ? client : -1;
}

void timeline_leave(struct timeline *timeline, int client) {
  struct schedule *schedule = lock_and_advance(timeline);
  drop_work(&schedule->clients[client]);
  struct flock lock = seat(client, F_UNLCK);
  fcntl(timeline->fd, F_SETLK, &lock);
  guard(timeline, F_UNLCK);
}

int64_t timeline_submit(struct timeline *timeline, int client, unsigned lane, int64_t ns) {
  struct schedule *schedule = lock_and_advance(timeline);
  int64_t position = schedule->clients[client].queued[lane] += ns;
  guard(timeline, F_UNLCK);
  return position;
}

uint64_t timeline_stamp(struct timeline *timeline, int client, unsigned lane) {
  struct client *asker = &lock_and_advance(timeline)->clients[client];
  struct stamps *stamps = &asker->stamps[lane];
  uint64_t stamp = stamps->asked++;
  if (stamps->asked - stamps->reached > STAMPS) stamps->reached++;
  stamps->values[stamp % STAMPS] = asker->queued[lane];
  reach_stamps(asker, (int)lane, now_ns(), 1);
  guard(timeline, F_UNLCK);
  return stamp;
}

/* Only the client itself writes over a stamp that is reached. */
int64_t timeline_stamped(struct timeline *timeline, int client, unsigned lane, uint64_t stamp) {
  const struct stamps *stamps = &timeline->schedule->clients[client].stamps[lane];
  return stamps->asked - stamp > STAMPS ? now_ns() : stamps->values[stamp % STAMPS];
}

int64_t timeline_position(struct timeline *timeline, int client, unsigned lane, int64_t *delay) {
  struct schedule *schedule = lock_and_advance(timeline);
  const struct client *running = &schedule->clients[schedule->running];
  int64_t ahead = 0;
  for (int i = 0; schedule->running != client && i < LANES; i++) ahead += running->queued[i] - running->done[i];
  *delay = ahead < schedule->slice_left ? ahead : schedule->slice_left;
  int64_t position = schedule->clients[client].done[lane];
  guard(timeline, F_UNLCK);
  return position;
}
