/* Asks a library for each name on the standard input, and prints where the answers lie. It needs no GPU.
 *
 *   lookup dlsym LIBRARY [deep]   NAME FILE, or NAME - if there is none and dlerror says so
 *   lookup proc-address LIBRARY   NAME SYMBOL GIVEN-FILE GIVEN-SYMBOL, whenever either answer changes
 *
 * The second tries both entry points with every flag and version, on LIBRARY and on the real driver below it, whose
 * answer is SYMBOL. It fails if they differ in anything but the address. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_VERSION = 2000, VERSION_STEP = 10, FLAGS = 4 };

struct getters {
  int (*first)(const char *, void **, int, uint64_t);
  int (*second)(const char *, void **, int, uint64_t, int *);
};

struct answer {
  int result, status;
  void *function;
};

static void *need(void *found) {
  if (found) return found;
  fprintf(stderr, "lookup: %s\n", dlerror());
  exit(1);
}

static const char *file_of(void *function) {
  Dl_info info;
  return dladdr(function, &info) ? basename(info.dli_fname) : "?";
}

static const char *symbol_of(void *function) {
  Dl_info info;
  return dladdr(function, &info) && info.dli_saddr == function ? info.dli_sname : "?";
}

static void by_dlsym(void *library, const char *name) {
  void *function = dlsym(library, name);
  printf("%s %s\n", name, function ? file_of(function) : dlerror() ? "-" : "?");
}

static struct getters getters_of(void *library) {
  return (struct getters){need(dlsym(library, "cuGetProcAddress")), need(dlsym(library, "cuGetProcAddress_v2"))};
}

static struct answer ask(struct getters getters, bool second, const char *name, int version, uint64_t flags) {
  struct answer answer = {.status = -1};
  answer.result = second ? getters.second(name, &answer.function, version, flags, &answer.status)
                         : getters.first(name, &answer.function, version, flags);
  return answer;
}

static void by_proc_address(struct getters ours, struct getters theirs, int newest, const char *name) {
  for (int way = 0; way < 2 * FLAGS; way++) {
    void *last_given = NULL, *last_real = NULL;
    /* One step further, to see a refusal too. */
    for (int version = FIRST_VERSION; version <= newest + VERSION_STEP; version += VERSION_STEP) {
      struct answer given = ask(ours, way % 2, name, version, way / 2), real = ask(theirs, way % 2, name, version, way / 2);
      if (given.result != real.result || given.status != real.status || !given.function != !real.function) {
        fprintf(stderr, "lookup: %s of version %d gives %d, and the driver %d\n", name, version, given.result, real.result);
        exit(1);
      }
      if (real.function && (given.function != last_given || real.function != last_real))
        printf("%s %s %s %s\n", name, symbol_of(real.function), file_of(given.function), symbol_of(given.function));
      last_given = given.function;
      last_real = real.function;
    }
  }
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  void *library = need(dlopen(argv[2], RTLD_NOW | (argc > 3 ? RTLD_DEEPBIND : 0)));
  char name[128];
  if (strcmp(argv[1], "dlsym") == 0) {
    while (scanf("%127s", name) == 1) by_dlsym(library, name);
    return 0;
  }
  void *real = need(dlopen("libcuda.real.so", RTLD_NOW | RTLD_NOLOAD));
  int newest = 0;
  ((int (*)(int *))need(dlsym(real, "cuDriverGetVersion")))(&newest);
  while (scanf("%127s", name) == 1) by_proc_address(getters_of(library), getters_of(real), newest, name);
  return 0;
}
