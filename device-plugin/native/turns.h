/* The rule that says whether a container may launch. It is arithmetic only, and all times are nanoseconds.
 *
 * Time on the GPU is known only as "has unfinished work", which includes waiting for another tenant's time
 * slice. So tenants that want more than their floor take turns, and while one runs alone its time is exact.
 * A tenant that stays under its floor takes no part, and never waits. */
#ifndef TURNS_H
#define TURNS_H

#include <stdbool.h>
#include <stdint.h>

#define SHORTEST_INTERVAL (MILLISECOND / 4)
/* A standing that has not been renewed for this long says nothing: its tenant is idle, or has been killed. */
#define STALE (50 * MILLISECOND)

/* The weights of a tenant whose work fills its time slices, and of one that costs only the switches to and from it. */
enum { FULL_WEIGHT = 1024, LEAST_WEIGHT = FULL_WEIGHT / 4 };

enum claim { NO_CLAIM, WAITING, HOLDING };

/* What a container tells its neighbours. */
struct standing {
  enum claim claim;
  /* Whether it has unfinished work, and whether it wants more than its floor. */
  bool busy, hungry;
  /* For how long it has gone without its floor; negative if it has had more. */
  int64_t owed;
  /* How much its weight falls short of the full one, as its work leaves slices early. */
  int64_t lightness;
};

/* The neighbours, summed up. */
struct rivals {
  /* One has used the GPU of late. */
  bool any;
  /* The weights of those that have unfinished work. */
  int64_t busy;
  /* A hungry one has unfinished work. */
  bool working;
  /* The most that is owed to one with that claim, or INT64_MIN if there is none. */
  int64_t holding, waiting;
};

#define NO_RIVALS ((struct rivals){.holding = INT64_MIN, .waiting = INT64_MIN})

/* Counts a neighbour in. Its standing may hold anything. */
void rivals_add(struct rivals *rivals, const struct standing *standing);

/* What one process saw between two of its looks. */
struct sighting {
  int process;
  int64_t from, to;
  bool was_busy, busy, blocked, launched;
  /* Its two ends say little, as the look came late or work may have begun and ended between them. */
  bool by_markers;
  int64_t work_from, work_to;
};

/* All of a container's processes advance one of these, in turn. Zero is a good start.
 * It lies in the ledger, which outlasts an upgrade, so fields are only added at its end. */
struct pace {
  int64_t stepped_at, active_at;
  /* Up to when use and demand are accounted for, so that what processes saw at once counts once. */
  int64_t used_until, wanted_until;
  int64_t busy_at;
  int busy_process;
  /* Credit in GPU time. The first two pay for use, at the limit and at the floor; the third for demand. */
  int64_t ceiling, floor, slack;
  /* The `ceiling` at which the next rest begins, or the present one ends. */
  int64_t turning_point;
  /* Out of FULL_WEIGHT, how often the GPU is found idle while this tenant alone is launching. */
  int64_t idleness;
  /* When it last was not waiting for a turn, and what it may be owed once it stops insisting. */
  int64_t served_at, goal;
  bool resting, insisting, open;
  struct standing standing;
  /* As `floor`, but it pays for the whole of each turn that another waits for. */
  int64_t turn_floor;
  /* How long its latest pause between launches was, of those longer than a moment. */
  int64_t pause;
};

/* `core` and `core_limit` are percentages. The verdict is in `pace->open`. */
void pace_step(struct pace *pace, const struct sighting *seen, const struct rivals *rivals, int64_t core,
               int64_t core_limit);

/* How long the process that has just stepped may wait until its next look. */
int64_t pace_interval(const struct pace *pace, const struct sighting *seen, const struct rivals *rivals,
                      int64_t core_limit);

#endif
