#include "faults.h"

#include <stdio.h>
#include <string.h>

#include "driver.h"

static char broken[64];

int fault_in(const char *function) { return strcmp(function, broken) == 0 ? ILLEGAL_STATE : SUCCESS; }

static int set_broken(const char *function) {
  snprintf(broken, sizeof broken, "%s", function);
  return SUCCESS;
}

/* The real driver has no such function. One call is broken at a time, and "" mends it. */
API(fakeCudaBreak, (const char *function), set_broken(function))
