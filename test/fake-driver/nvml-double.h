/* What the parts of the fake libnvidia-ml.so.1 share. nvml.c describes it. */
#ifndef NVML_DOUBLE_H
#define NVML_DOUBLE_H

#include <stdio.h>

#include "ledger.h"

enum {
  SUCCESS = 0,
  UNINITIALIZED = 1,
  INVALID_ARGUMENT = 2,
  NOT_SUPPORTED = 3,
  NO_PERMISSION = 4,
  NOT_FOUND = 6,
  INSUFFICIENT_SIZE = 7,
  DRIVER_NOT_LOADED = 9,
  TIMEOUT = 10,
  FUNCTION_NOT_FOUND = 13,
  GPU_IS_LOST = 15,
  ARGUMENT_VERSION_MISMATCH = 25,
  UNKNOWN = 999,
};

enum { NAP_MS = 20 };

struct pci_info {
  char bus_id_legacy[16];
  unsigned domain, bus, device, pci_device_id, pci_subsystem_id;
  char bus_id[32];
};

_Static_assert(sizeof(struct pci_info) == 68, "nvmlPciInfo_t");

#pragma GCC visibility push(hidden)
/* The driver's root folder. */
extern char root[];
extern struct ledger ledger;
/* Calls of nvmlInit_v2 that have not been shut down. */
extern unsigned users;

FILE *open_control(const char *name);
/* An inotify descriptor for the control files, or -1. */
int watch_controls(void);
bool has_fault(const char *name, const struct gpu *gpu);
void nap(void);
/* What any call on `gpu` that fills `out` fails with, if it does. */
int check(const struct gpu *gpu, const void *out);
int describe_pci(unsigned minor, struct pci_info *pci);
#pragma GCC visibility pop

#define CHECK(gpu, out)                   \
  do {                                    \
    int status = check(gpu, out);         \
    if (status != SUCCESS) return status; \
  } while (0)

#define CHECK_OPTIONAL(gpu, out)                      \
  do {                                                \
    CHECK(gpu, out);                                  \
    if (has_fault("bare", gpu)) return NOT_SUPPORTED; \
  } while (0)

#endif
