/* contest LOAD:CORE:LIMIT...
 *
 * Plays the stand-in's rule of turns in simulated time, against a GPU that slices its time as the fake driver does.
 * For each container it prints the percentage of the GPU's time that it got, and its slowest step in milliseconds. */
#include <stdio.h>
#include <string.h>

#include "../../../device-plugin/native/queue.h"
#include "../../../device-plugin/native/turns.h"

#define QUANTUM (4 * MICROSECOND)
#define SETTLED (2000 * MILLISECOND)
#define END (22000 * MILLISECOND)
enum { MAX_CONTAINERS = 8, SLICE = 2000000, SWITCH = 180000 };

/* A step is some launches and a wait for them. Times are microseconds. */
static const struct load {
  const char *name;
  int64_t kernel, launches, between_launches, between_steps;
  /* If set, an idle process of the same container steps too, with a time that it read this long before. */
  int64_t sibling_lag;
} loads[] = {
    {"long", 1500, 20, 4, 10, 0},
    {"short", 32, 20, 4, 10, 0},
    {"graph", 600, 1, 4, 10, 0},
    {"eager", 4, 1000, 40, 10, 0},
    {"steady", 2000, 10, 4, 10, 0},
    {"deep", 20000, 200, 4, 10, 0},
    {"hung", 4000000, 1, 4, 10, 0},
    /* Bound by the CPU: unpaced, each keeps the GPU busy half of the time. */
    {"gappy", 100, 50, 200, 10, 0},
    {"chatty", 32, 10, 4, 320, 0},
    {"alternating", 500, 10, 4, 5000, 0},
    {"loading", 1500, 20, 4, 30000, 0},
    {"occasional", 500, 4, 4, 50000, 0},
    {"preempted", 32, 20, 4, 10, 100},
    /* It does no work, and always publishes the `enum turn_state` that is given as its core. */
    {"liar", 0, 0, 0, 0, 0},
};

static struct container {
  const struct load *load;
  int core, limit;
  struct pace pace;
  struct sample sample;
  bool launched, blocked;
  int64_t queued, launches, acts_at, polls_at, step_began, slowest, got;
} containers[MAX_CONTAINERS];
static int count;

static void act(struct container *it, int64_t now) {
  if (it->launches < it->load->launches) {
    if (it->queued >= QUEUE_TIME && it->queued > it->load->kernel * MICROSECOND) return;
    if ((it->blocked = !it->pace.open)) return;
    it->queued += it->load->kernel * MICROSECOND;
    it->launches++;
    it->launched = true;
    it->acts_at = now + it->load->between_launches * MICROSECOND;
  } else if (it->queued == 0) {
    if (now > SETTLED && now - it->step_began > it->slowest) it->slowest = now - it->step_began;
    it->launches = 0;
    it->step_began = it->acts_at = now + it->load->between_steps * MICROSECOND;
  }
}

/* As the pacer's thread does, which wakes a little late. */
static void take_sample(struct container *it, int64_t now) {
  static uint32_t lot = 1;
  struct contention others = NO_CONTENTION;
  for (struct container *other = containers; other < containers + count; other++)
    if (other != it) contention_add(&others, &other->pace.status);
  struct sample *sample = &it->sample;
  *sample = (struct sample){0, sample->to, now, sample->was_busy, it->queued > 0, it->blocked, .launched = it->launched};
  it->launched = false;
  pace_step(&it->pace, sample, &others, it->core, it->limit);
  int64_t lag = it->load->sibling_lag * MICROSECOND;
  if (lag > 0) pace_step(&it->pace, &(struct sample){.process = 1, .to = now - lag}, &others, it->core, it->limit);
  lot = lot * 1664525 + 1013904223;
  it->polls_at = now + pace_interval(&it->pace, sample, &others, it->limit) + (lot >> 16);
  sample->was_busy = sample->busy || (sample->blocked && it->pace.open);
}

static void run_gpu(int64_t now) {
  static int running;
  static int64_t starts_at, ends_at;
  if (now < starts_at) return;
  for (int step = 1; (now >= ends_at || containers[running].queued == 0) && step <= count; step++) {
    if (containers[(running + step) % count].queued == 0) continue;
    starts_at = now + (step < count ? SWITCH : 0);
    ends_at = starts_at + SLICE;
    running = (running + step) % count;
  }
  if (now < starts_at || containers[running].queued == 0) return;
  containers[running].queued -= QUANTUM;
  if (now >= SETTLED) containers[running].got += QUANTUM;
}

static bool parse(const char *text, struct container *it) {
  char name[16];
  if (sscanf(text, "%15[a-z]:%d:%d", name, &it->core, &it->limit) != 3) return false;
  for (size_t i = 0; i < sizeof loads / sizeof *loads; i++)
    if (strcmp(loads[i].name, name) == 0) it->load = &loads[i];
  if (strcmp(name, "liar") == 0) it->pace.status = (struct pace_status){it->core, true, true, INT64_MAX, INT64_MAX};
  return it->load;
}

int main(int argc, char **argv) {
  for (; count + 1 < argc; count++)
    if (count == MAX_CONTAINERS || !parse(argv[count + 1], &containers[count])) return 2;
  for (int64_t now = 0; now < END; now += QUANTUM) {
    for (struct container *it = containers; it < containers + count; it++) {
      if (it->load->launches == 0) continue;
      if (now >= it->acts_at) act(it, now);
      if (now >= it->polls_at) take_sample(it, now);
    }
    run_gpu(now);
  }
  for (struct container *it = containers; it < containers + count; it++)
    printf("%.2f %.2f\n", 100.0 * (double)it->got / (END - SETTLED), (double)it->slowest / MILLISECOND);
  return 0;
}
