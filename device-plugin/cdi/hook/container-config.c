#include "container-config.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "attempt.h"
#include "bytes.h"
#include "json.h"

static const char *required(const char *value, const char *name) {
  const char *string = json_string(value);
  if (!string || !*string) fail("the runtime gave no %s", name);
  return string;
}

/** The strings of an array, or those under `key` in its objects. */
static struct list strings_in(const char *array, const char *key) {
  struct list strings = {0};
  for (const char *each = json_first(array); each; each = json_next(each)) {
    const char *string = json_string(key ? json_member(each, key) : each);
    if (string) push(&strings, string);
  }
  return strings;
}

struct container_config read_container_config(const char *state) {
  const char *bundle = required(json_member(json_parse(state), "bundle"), "bundle");
  const char *path = join(bundle, "config.json");
  int fd = open(path, O_RDONLY | O_NONBLOCK);
  if (fd < 0) fail("cannot read %s: %s", path, strerror(errno));
  const char *config = json_parse(read_all(fd, MAX_JSON_BYTES).data);
  close(fd);

  const char *root = required(json_member(json_member(config, "root"), "path"), "root.path");
  const char *process = json_member(config, "process"), *cwd = json_string(json_member(process, "cwd"));
  return (struct container_config){
      .root = *root == '/' ? root : join(bundle, root),
      .cwd = cwd ? cwd : "/",
      .env = strings_in(json_member(process, "env"), NULL),
      .mount_points = strings_in(json_member(config, "mounts"), "destination"),
  };
}
