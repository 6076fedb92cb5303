#include "turns.h"

#include "clock.h"

/* Unused credit is kept for this long, or for much longer by a tenant that others keep waiting. */
#define MEMORY (100 * MILLISECOND)
#define CONTENDED_MEMORY (2000 * MILLISECOND)
/* A tenant that has run out of credit earns for this long before it starts again. */
#define REST (16 * MILLISECOND)
/* A debt that takes up to this long to earn back is paid over several rests, and not in one long pause. */
#define SMALL_DEBT (32 * MILLISECOND)
/* A turn passes when this much more is owed to another. */
#define LEAD (40 * MILLISECOND)
/* A tenant that has waited this long and is owed as much stops waiting, so that no neighbour can hold it up
 * for ever. Being owed is not enough: on a full GPU all are, and without turns short steps lose to long ones. */
#define PATIENCE (200 * MILLISECOND)
/* A turn outlasts a pause between two launches of up to this. */
#define LINGER MILLISECOND
/* A tenant that is below its floor keeps its turn through a longer one, if its last was no longer either. To get
 * the turn back it would have to wait as long, for another's queue. */
#define PAID_LINGER (20 * MILLISECOND)
/* No debt takes longer to earn back, so that a kernel that hung does not stop its container for hours. */
#define LONGEST_PAUSE (10 * SECOND)
/* A weight follows about this many of the latest looks. */
#define LOOKS_PER_WEIGHT 32
#define MAX_OWED (10000 * MILLISECOND)
#define LONGEST_INTERVAL (20 * MILLISECOND)
/* A tenant that starts to use the whole GPU is seen this many times before its credit is gone. */
#define LOOKS_PER_CREDIT 8

static int64_t percent(int64_t time, int64_t share) { return time * share / 100; }

void rivals_add(struct rivals *rivals, const struct standing *standing) {
  int64_t owed = least(most(standing->owed, -MAX_OWED), MAX_OWED);
  rivals->any = true;
  if (standing->busy) rivals->busy += most(FULL_WEIGHT - most(standing->lightness, 0), LEAST_WEIGHT);
  rivals->working |= standing->busy && standing->hungry;
  if (standing->claim == HOLDING) rivals->holding = most(rivals->holding, owed);
  if (standing->claim == WAITING) rivals->waiting = most(rivals->waiting, owed);
}

/* The part of a sighting's work, or of its work and its waiting, that is not yet accounted for. Without markers,
 * a change is taken to have come halfway through. */
static int64_t new_span(int64_t *until, const struct sighting *seen, bool waiting) {
  int64_t start = seen->work_from, end = seen->work_to;
  if (!seen->by_markers || waiting) {
    int64_t middle = seen->from + (seen->to - seen->from) / 2;
    start = seen->was_busy || waiting ? seen->from : middle;
    end = seen->busy || waiting ? seen->to : middle;
  }
  start = most(start, *until);
  if (end <= start) return 0;
  *until = end;
  return end - start;
}

/* Work of any size is unfinished for as long as another's slice lasts. So time that tenants have in common is
 * split by weight, and one that keeps the GPU busy less than half the time when it is alone weighs less. */
static void weigh(struct pace *pace, const struct sighting *seen, const struct rivals *rivals) {
  if (rivals->busy == 0 && (seen->launched || seen->busy))
    pace->idleness += ((seen->busy ? 0 : FULL_WEIGHT) - pace->idleness) / LOOKS_PER_WEIGHT;
  pace->standing.lightness = least(most(2 * pace->idleness - FULL_WEIGHT, 0), FULL_WEIGHT - LEAST_WEIGHT);
}

static int64_t refilled(int64_t credit, int64_t time, int64_t share) {
  return most(credit, least(credit + percent(time, share), percent(MEMORY, share)));
}

/* After an idle time without polls, credit is capped before the new work is charged. Otherwise the idle time would pay
 * for all the work before the first poll, however late that is. */
static void earn_while_idle(struct pace *pace, int64_t until, int64_t core, int64_t core_limit) {
  int64_t idle = least(until - pace->stepped_at, 1000 * CONTENDED_MEMORY);
  if (idle <= 0) return;
  pace->stepped_at = until;
  pace->ceiling = refilled(pace->ceiling, idle, core_limit);
  pace->floor = refilled(pace->floor, idle, core);
  pace->turn_floor = refilled(pace->turn_floor, idle, core);
  pace->slack = refilled(pace->slack, idle, core);
}

static void account(struct pace *pace, const struct sighting *seen, const struct rivals *rivals, int64_t core,
                    int64_t core_limit) {
  int64_t elapsed = least(most(seen->to - pace->stepped_at, 0), 1000 * CONTENDED_MEMORY);
  /* A process may have read the clock before its sibling's step. */
  pace->stepped_at = most(pace->stepped_at, seen->to);
  int64_t weight = FULL_WEIGHT - pace->standing.lightness;
  int64_t used = new_span(&pace->used_until, seen, false) * weight / (weight + rivals->busy);
  int64_t wanted = new_span(&pace->wanted_until, seen, seen->blocked);
  /* A turn that keeps another waiting counts in full, however little the GPU does in it. */
  bool excludes = pace->standing.claim == HOLDING && most(rivals->holding, rivals->waiting) != INT64_MIN;
  int64_t taken = most(used, excludes ? least(elapsed, STALE) * weight / (weight + rivals->busy) : 0);

  int64_t memory = pace->standing.hungry ? CONTENDED_MEMORY : MEMORY;
  pace->ceiling = least(pace->ceiling + percent(elapsed, core_limit) - used, percent(memory, core_limit));
  pace->ceiling = most(pace->ceiling, -percent(LONGEST_PAUSE, core_limit));
  pace->floor = least(pace->floor + percent(elapsed, core) - used, percent(memory, core));
  /* What was used above the floor is no debt, unless another has gone without its own. */
  int64_t longest_debt = most(rivals->holding, rivals->waiting) > 0 ? CONTENDED_MEMORY : MEMORY;
  pace->floor = most(pace->floor, least(pace->ceiling, -percent(longest_debt, core)));
  pace->turn_floor = clamp(pace->turn_floor + percent(elapsed, core) - taken, least(pace->floor, -percent(MEMORY, core)), pace->floor);
  pace->slack = least(most(pace->slack + percent(elapsed, core) - wanted, -percent(MEMORY, core)), percent(MEMORY, core));
}

static void rest(struct pace *pace, int64_t core_limit) {
  int64_t earning = percent(REST, core_limit);
  if (pace->resting && pace->ceiling < least(pace->turning_point, earning) && core_limit < 100) return;
  /* In debt, it may spend half of what a rest has earned. */
  int64_t spent = pace->ceiling - earning / 2;
  pace->turning_point = least(pace->resting ? spent : most(pace->turning_point, spent), 0);
  pace->resting = core_limit < 100 && pace->ceiling < pace->turning_point;
  if (pace->resting) pace->turning_point = most(pace->ceiling + earning, -percent(SMALL_DEBT, core_limit));
}

static bool has_turn(const struct pace *pace, const struct rivals *rivals) {
  int64_t owed = pace->standing.owed;
  if (pace->insisting) return true;
  if (pace->standing.claim == HOLDING) return rivals->holding <= owed && rivals->waiting <= owed + LEAD;
  return rivals->holding == INT64_MIN && !rivals->working && rivals->waiting <= owed;
}

void pace_step(struct pace *pace, const struct sighting *seen, const struct rivals *rivals, int64_t core,
               int64_t core_limit) {
  /* The clock starts anew at a reboot, which the file outlives. */
  if (seen->to < pace->stepped_at - CONTENDED_MEMORY) *pace = (struct pace){0};
  weigh(pace, seen, rivals);
  earn_while_idle(pace, seen->by_markers ? least(seen->from, seen->work_from) : seen->from, core, core_limit);
  account(pace, seen, rivals, core, core_limit);
  if (seen->busy || seen->blocked || seen->launched) {
    if (seen->from - pace->active_at > LINGER) pace->pause = seen->from - pace->active_at;
    pace->active_at = seen->to;
  }
  if (seen->busy) pace->busy_process = seen->process;
  if (seen->busy || pace->busy_process == seen->process) pace->busy_at = seen->busy ? seen->to : 0;

  struct standing *standing = &pace->standing;
  standing->busy = seen->to - pace->busy_at < LINGER;
  standing->hungry = pace->slack < 0 || pace->floor < 0;
  /* One that leaves its turns partly idle is owed only turns. For the rest of its floor, it goes before bursts. */
  standing->owed = most(pace->turn_floor, least(pace->floor, 0)) * 100 / core;
  rest(pace, core_limit);
  if (standing->claim != WAITING) pace->served_at = seen->to;
  if (!pace->insisting) pace->goal = standing->owed - PATIENCE;
  pace->insisting = pace->insisting ? standing->owed > pace->goal : pace->goal > 0 && seen->to - pace->served_at > PATIENCE;

  pace->open = !pace->resting && (!standing->hungry || has_turn(pace, rivals));
  bool lingers = standing->claim == HOLDING && pace->open && pace->floor > 0 && pace->pause < PAID_LINGER;
  bool claims = standing->hungry && !pace->resting && seen->to - pace->active_at < (lingers ? PAID_LINGER : LINGER);
  standing->claim = !claims ? NO_CLAIM : pace->open ? HOLDING : WAITING;
}

/* A look contends with launches for the driver's lock, so looks are few while the verdict is far from changing. */
int64_t pace_interval(const struct pace *pace, const struct sighting *seen, const struct rivals *rivals,
                      int64_t core_limit) {
  int64_t interval = LONGEST_INTERVAL;
  if (pace->resting) {
    interval = seen->busy ? 0 : (pace->turning_point - pace->ceiling) * 100 / core_limit;
  } else {
    if (core_limit < 100) interval = pace->ceiling / LOOKS_PER_CREDIT;
    if (rivals->any) interval = least(interval, least(pace->floor, pace->slack) / LOOKS_PER_CREDIT);
  }
  return most(least(interval, LONGEST_INTERVAL), SHORTEST_INTERVAL);
}
