#include "cuda-compat.h"

#include <string.h>

#include "attempt.h"
#include "library-names.h"
#include "link-library.h"

/** Tells the container's user which copy is in use, and why each other one is not. */
#define REPORT DRIVER_FOLDER "/cuda-compat.txt"
#define LINK_LIBRARY COMPAT_FOLDER "/link-library"

struct candidate {
  struct root *root;
  const struct hardware *hardware;
  const struct driver_copy *copy;
  const char *version, *path;
  struct exports exports;
};

static const char *file_of(const struct libraries *libraries, const char *name) {
  for (size_t i = 0; i < libraries->names.count; i++)
    if (equals(libraries->names.items[i], name)) return libraries->files.items[i];
  return NULL;
}

/** Unless the name has a file already. */
static void add(struct libraries *libraries, const char *name, const char *file) {
  if (file_of(libraries, name)) return;
  push(&libraries->names, name);
  push(&libraries->files, file);
}

static void check(void *argument) {
  struct candidate *candidate = argument;
  candidate->exports = check_forward_compatible(candidate->root, candidate->path, candidate->hardware);
}

/** NULL if none is usable. The report gains a line for each of the others. */
static const struct candidate *newest_usable(struct root *root, const struct driver_copy *copies,
                                             const struct hardware *hardware, struct list *report) {
  struct candidate *const sorted = allocate(MAX_LIBCUDAS * sizeof *sorted), *end = sorted, *chosen = NULL;
  for (const struct driver_copy *copy = copies; copy; copy = copy->next) {
    if (copy->versions.count == 0)
      push(report, text("not using %s: its name has no version", join(copy->folder, LIBCUDA_SONAME)));
    FOR_EACH(version, copy->versions) {
      struct candidate *at = end++;
      for (; at > sorted && compare_versions(at[-1].version, version) < 0; at--) *at = at[-1];
      const char *path = join(copy->folder, text(LIBCUDA_STEM ".%s", version));
      *at = (struct candidate){.root = root, .hardware = hardware, .copy = copy, .version = version, .path = path};
    }
  }
  for (struct candidate *each = sorted; each < end; each++) {
    const char *reason = chosen ? "another is at least as new" : attempt(check, each);
    if (reason) push(report, text("not using %s: %s", each->path, reason));
    else chosen = each;
  }
  return chosen;
}

static void add_of_image(struct libraries *libraries, const struct candidate *compat, const char *name) {
  if (file_of(libraries, name)) return;
  const char *versioned = text("%.*s.%s", (int)stem_length(name), name, compat->version);
  const char *source = sorted_contains(&compat->copy->names, versioned) ? versioned : name;
  const char *file = real_path(compat->root, join(compat->copy->folder, source));
  if (!file) return;
  // An image's link from /usr/lib to a file makes the runtime mount the node's library on that file. A file that
  // has one of libcuda's common names is about to be replaced.
  if (is_covered(compat->root, file) || equals(name_of(file), LIBCUDA_STEM) || equals(name_of(file), LIBCUDA_SONAME)) {
    const char *kept = text(COMPAT_FOLDER "/kept-%s", name_of(file));
    put_hard_link(compat->root, kept, file);
    file = kept;
  }
  add(libraries, name, file);
}

static struct libraries libraries_of(const struct candidate *compat) {
  struct libraries libraries = {0};
  add_of_image(&libraries, compat, LIBCUDA_STEM);
  add_of_image(&libraries, compat, LIBCUDA_SONAME);
  FOR_EACH(name, compat->copy->names) if (is_cuda_library(name)) add_of_image(&libraries, compat, name);
  return libraries;
}

static void put_behind_stand_in(const struct candidate *compat, const struct libraries *of_image) {
  FOR_EACH(name, of_image->names) {
    const char *file = file_of(of_image, name);
    if (equals(name, LIBCUDA_SONAME)) put_link(compat->root, COMPAT_FOLDER "/" LIBCUDA_REAL, file);
    else if (!have_same_stem(name, LIBCUDA_STEM)) put_link(compat->root, join(COMPAT_FOLDER, name), file);
  }
  // The node's link library lacks the newer functions.
  put_file(compat->root, LINK_LIBRARY, link_library(compat->exports, LIBCUDA_SONAME, LIBCUDA_STAND_IN));
}

/** Leaves under this name of a copy only a file that is `in_use`, or a way to one of `libraries`. */
static void redirect(struct root *root, const char *path, const struct libraries *libraries, struct list in_use) {
  const char *target = file_of(libraries, name_of(path));
  if (contains(&in_use, path)) return;
  if (!target) remove_file(root, path);
  // ldconfig would point a symbolic link back at the real library beside it.
  else if (equals(target, LINK_LIBRARY)) put_hard_link(root, path, target);
  else put_link(root, path, target);
}

static struct bytes format_report(const struct candidate *compat, struct list others) {
  struct list lines = {0};
  if (compat) push(&lines, printable(text("using %s", compat->path)));
  FOR_EACH(line, others) push(&lines, printable(line));
  size_t size = 0;
  FOR_EACH(line, lines) size += strlen(line) + 1;
  char *const report = allocate(size + 1), *end = report;
  FOR_EACH(line, lines) end = stpcpy(stpcpy(end, line), "\n");
  return (struct bytes){report, size};
}

struct libraries choose_libcuda(struct root *root, const struct driver_copy *copies, struct libraries of_node,
                                const struct hardware *hardware, bool has_stand_in) {
  if (!copies) return of_node;
  struct list report = {0};
  const struct candidate *compat = newest_usable(root, copies, hardware, &report);
  struct libraries of_image = compat ? libraries_of(compat) : (struct libraries){0}, libraries = {0};
  FOR_EACH(name, of_image.names) add(&libraries, name, file_of(&of_image, name));
  FOR_EACH(name, of_node.names) add(&libraries, name, file_of(&of_node, name));
  if (compat && has_stand_in) {
    put_behind_stand_in(compat, &of_image);
    for (size_t i = 0; i < libraries.names.count; i++)
      if (have_same_stem(libraries.names.items[i], LIBCUDA_STEM)) libraries.files.items[i] = LINK_LIBRARY;
  }
  for (const struct driver_copy *copy = copies; copy; copy = copy->next) {
    redirect(root, join(copy->folder, LIBCUDA_SONAME), &libraries, of_image.files);
    FOR_EACH(name, copy->names) {
      if (!equals(name, LIBCUDA_SONAME)) redirect(root, join(copy->folder, name), &libraries, of_image.files);
    }
  }
  put_file(root, REPORT, format_report(compat, report));
  return libraries;
}
