// Makes a container's dynamic linker prefer the driver.
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "attempt.h"
#include "commands.h"
#include "cuda-compat.h"

#define CACHE "/etc/ld.so.cache"
/** For when the container runs ldconfig, as package managers do. It sorts ahead of `00-` and `000_`. */
#define CONFIGURATION "/etc/ld.so.conf.d/0-kube-ration.conf"

struct job {
  struct hardware hardware;
  bool has_stand_in;
  struct libraries libraries;
  struct container_config config;
  struct root root;
  /** Empty if the image has none, or a damaged one. */
  struct cache cache;
};

static void read_cache(void *argument) {
  struct job *job = argument;
  const int fd = open_regular(&job->root, CACHE);
  if (fd < 0) return;
  const struct bytes file = read_all(fd, MAX_CACHE_BYTES);
  close(fd);
  if (file.size > 0) job->cache = parse_cache(file);
}

static void find_mount_points(void *argument) {
  struct job *job = argument;
  set_mount_points(&job->root, job->config.mount_points);
}

static void choose_libraries(void *argument) {
  struct job *job = argument;
  const struct driver_copy *copies = find_driver_copies(&job->root, &job->config, job->cache);
  job->libraries = choose_libcuda(&job->root, copies, job->libraries, &job->hardware, job->has_stand_in);
}

static void prepare(void *argument) {
  struct job *job = argument;
  struct root *root = &job->root;
  job->config = read_container_config(read_all(STDIN_FILENO, MAX_JSON_BYTES).data);
  *root = open_root(job->config.root);
  // A failure of one of these leaves the rest to be done, with the node's libcuda.
  const char *cache_problem = attempt(read_cache, job), *problem = attempt(find_mount_points, job);
  if (!problem) problem = attempt(choose_libraries, job);
  if (cache_problem) fail("cannot read the image's " CACHE ": %s", cache_problem);

  root->steps = 0;
  const struct libraries libraries = job->libraries;
  for (size_t i = 0; i < libraries.names.count; i++)
    put_link(root, join(DRIVER_FOLDER, libraries.names.items[i]), libraries.files.items[i]);
  put_file(root, CACHE, format_cache(with_libraries_first(job->cache, DRIVER_FOLDER, libraries.names)));
  put_file(root, CONFIGURATION, bytes_of(DRIVER_FOLDER "\n"));
  if (problem) fail("%s", problem);
}

int run_linker(char **arguments) {
  struct job job = {0};
  for (const char *value; *arguments && after(*arguments, "--"); arguments++) {
    if ((value = after(*arguments, "--driver-version="))) job.hardware.driver_version = value;
    else if ((value = after(*arguments, "--brand="))) push(&job.hardware.brands, value);
    else if (equals(*arguments, "--stand-in")) job.has_stand_in = true;
    else return BAD_USAGE;
  }
  if (!job.hardware.driver_version || !arguments[0] || !arguments[1]) return BAD_USAGE;
  const char *error_file = arguments[0], *mount_folder = arguments[1];
  for (char **name = arguments + 2; *name; name++) {
    push(&job.libraries.names, *name);
    push(&job.libraries.files, join(mount_folder, *name));
  }

  umask(022);
  const char *problem = attempt(prepare, &job);
  if (!problem) {
    unlink(error_file);
    return 0;
  }
  // Failing would stop a container that most likely works: the mounts are where the loader looks last.
  const int fd = open(error_file, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_NOFOLLOW, 0644);
  if (fd < 0 || !write_all(fd, bytes_of(text("%s\n", problem)))) fprintf(stderr, "%s\n", problem);
  return 0;
}
