/* What module.c shares with the launches. */
#ifndef MODULE_H
#define MODULE_H

#include "driver.h"

/* It serves as its kernel's handle too. */
struct module {
  struct object object;
  /* What it will take at its kernel's first use. */
  uint64_t deferred_bytes;
  /* From cuParamSeti, for the launches that take no parameters. */
  int iterations;
};

__attribute__((visibility("hidden"))) int finish_loading(struct module *module);

#endif
