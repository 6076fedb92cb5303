#include "driver-copies.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "attempt.h"
#include "library-names.h"

/** Where NVIDIA's packages and conda-forge's put cuda-compat. A start script may add any of them to the path. */
static const char *const USUAL_FOLDERS[][6] = {
    {"usr", "local", "cuda*", "compat*"},
    {"opt", "*", "cuda-compat"},
    {"opt", "*", "envs", "*", "cuda-compat"},
};
/** NGC's images keep the libraries in lib.real, and link `lib` to it when a shell starts. */
static const char *const SUBFOLDERS[] = {".", "lib", "lib.real", "compat", "cuda-compat"};
/** For each source of folders, and each `*`. An image has a handful. */
#define MAX_FOLDERS 256
#define WORD "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" DIGITS

static void add_folder(struct list *folders, const char *folder) {
  if (folders->count < MAX_FOLDERS && strlen(folder) < PATH_MAX) push_if_new(folders, folder);
}

static bool matches(const char *name, const void *pattern) { return fnmatch(pattern, name, 0) == 0; }

static struct list usual_folders(struct root *root) {
  struct list found = {0};
  for (size_t i = 0; i < COUNT(USUAL_FOLDERS); i++) {
    struct list folders = {0};
    push(&folders, "/");
    for (const char *const *part = USUAL_FOLDERS[i]; *part; part++) {
      struct list below = {0};
      FOR_EACH(folder, folders) {
        struct list names = {0};
        if (strchr(*part, '*')) names = list_names(root, folder, true, matches, *part);
        else push(&names, *part);
        for (size_t n = 0; n < names.count; n++) add_folder(&below, join(folder, names.items[n]));
      }
      folders = below;
    }
    FOR_EACH(folder, folders) add_folder(&found, folder);
  }
  return found;
}

/** The value of a variable such as CUDA_HOME, NGC's _CUDA_COMPAT_PATH or VLLM_CUDA_COMPATIBILITY_PATH, or NULL. */
static const char *folder_value(const char *variable) {
  const size_t length = strspn(variable, WORD);
  const bool names_folders =
      after(variable, "LD_LIBRARY_PATH=") || after(variable, "CONDA_PREFIX=") || memmem(variable, length, "CUDA", 4);
  return names_folders && variable[length] == '=' ? variable + length + 1 : NULL;
}

static struct list named_folders(const struct container_config *config) {
  struct list named = {0}, folders = {0};
  FOR_EACH(variable, config->env) {
    const char *value = folder_value(variable);
    for (char *rest = value ? text("%s", value) : NULL; rest;) add_folder(&named, strsep(&rest, ":;"));
  }
  FOR_EACH(path, named) push(&folders, *path == '/' ? path : text("%.*s/%s", PATH_MAX, config->cwd, path));
  return folders;
}

static void add_if_libcuda(struct list *folders, const char *path) {
  if (equals(name_of(path), LIBCUDA_SONAME)) add_folder(folders, folder_of(path));
}

static bool is_libcuda(const char *name, const void *unused) {
  (void)unused;
  return equals(name, LIBCUDA_SONAME) || libcuda_version(name);
}

static bool has_version(const char *name, const void *versions) {
  const char *ending = name + stem_length(name);
  return *ending && contains(versions, ending + 1);
}

static bool belongs_to_driver(const char *name, const void *versioned) {
  FOR_EACH(other, *(const struct list *)versioned) if (have_same_stem(name, other)) return true;
  return is_cuda_library(name);
}

static struct driver_copy *copy_in(struct root *root, const char *folder) {
  const struct list libcudas = list_names(root, folder, false, is_libcuda, NULL);
  if (libcudas.count == 0) return NULL;
  struct driver_copy *copy = allocate(sizeof *copy);
  copy->folder = folder;
  FOR_EACH(name, libcudas) if (libcuda_version(name)) push(&copy->versions, libcuda_version(name));
  // A copy of a whole driver has more, such as NVML and OpenCL.
  const struct list versioned = list_names(root, folder, false, has_version, &copy->versions);
  copy->names = list_names(root, folder, false, belongs_to_driver, &versioned);
  return copy;
}

struct driver_copy *find_driver_copies(struct root *root, const struct container_config *config, struct cache cache) {
  struct list cached = {0}, mounted = {0}, seen = {0};
  for (size_t i = 0; i < cache.count; i++) add_if_libcuda(&cached, cache.entries[i].path);
  // There the node's driver is mounted over whatever the image has.
  FOR_EACH(path, config->mount_points) add_if_libcuda(&mounted, path);
  FOR_EACH(folder, mounted) if ((folder = real_path(root, folder))) push(&seen, folder);

  struct driver_copy *first = NULL, **last = &first;
  size_t libcudas = 0;
  const struct list sources[] = {usual_folders(root), named_folders(config), cached};
  for (size_t source = 0; source < COUNT(sources); source++) {
    FOR_EACH(parent, sources[source]) {
      for (size_t i = 0; i < COUNT(SUBFOLDERS); i++) {
        const char *folder = real_path(root, join(parent, SUBFOLDERS[i]));
        if (!folder || contains(&seen, folder) || is_covered(root, folder)) continue;
        push(&seen, folder);
        if (!(*last = copy_in(root, folder))) continue;
        if ((libcudas += (*last)->versions.count) > MAX_LIBCUDAS)
          fail("the image has more than %d copies of libcuda", MAX_LIBCUDAS);
        last = &(*last)->next;
      }
    }
  }
  return first;
}
