/* Prints, as JSON, what the release's stand-in reads from the limits file in the working folder. */
#define SHARE_FOLDER "."
#include "stored/stand-in/limits-file.c"

#include <inttypes.h>
#include <stdio.h>

int main(void) {
  struct limits limits;
  if (!limits_read(&limits)) return perror("the release's stand-in cannot read its limits"), 1;
  printf("{\"memory\":%" PRIu64 ",\"context\":%" PRIu64 ",\"unseen\":%" PRIu64 ",\"generation\":%" PRIu64
         ",\"core\":%" PRId64 ",\"coreLimit\":%" PRId64 ",\"page\":\"%s\"}\n",
         limits.memory_bytes, limits.context_bytes, limits.unseen_bytes, limits.unseen_generation, limits.core,
         limits.core_limit, limits.page);
  return 0;
}
