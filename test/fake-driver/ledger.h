/* The fake GPUs and who holds memory on them.
 *
 * Both live in one file. Its text lists the GPUs. A process holds memory by taking a POSIX read lock
 * on a byte range that encodes the GPU and its use. The kernel then does what the real driver does:
 * it reports the holder's pid as the asker's pid namespace sees it, and forgets a holder that dies.
 * A read lock needs no write access, so it works through a read-only mount.
 *
 * Lines `limit MINOR CGROUP BYTES` follow the GPUs, of which the last for a cgroup counts. CGROUP is the inode of its
 * folder, which is the same in every cgroup namespace. As in the driver, the nearest limited ancestor decides. */
#ifndef LEDGER_H
#define LEDGER_H

#include <stdbool.h>
#include <stdint.h>

#define MAX_GPUS 16
#define MAX_HOLDERS 1024
#define MIB (UINT64_C(1) << 20)

struct gpu {
  unsigned minor;
  uint64_t total, reserved;
  char uuid[96], name[96];
};

struct ledger {
  int fd;
  unsigned count;
  struct gpu gpus[MAX_GPUS];
};

struct holder {
  unsigned pid;
  uint64_t bytes;
  /* The percentage of time in which it claims to run kernels. */
  unsigned busy;
};

/* A process's memory on one GPU, as one lock that grows and shrinks. It starts zeroed. */
struct stake {
  int64_t start;
  uint64_t mib;
};

/* Fills `root`, of PATH_MAX bytes, with the root of the driver for a library loaded from `path`. It is the nearest
 * folder above that has a ledger, which lets a folder act as a container, or else the one it was built in. */
void ledger_find_root(const char *path, char *root);

/* Opens the ledger of the driver whose files lie under `root`. */
bool ledger_open(struct ledger *ledger, const char *root);

/* Fills `holders`, which has room for MAX_HOLDERS, and returns how many there are. */
unsigned ledger_holders(const struct ledger *ledger, const struct gpu *gpu, struct holder *holders);

uint64_t ledger_used(const struct ledger *ledger, const struct gpu *gpu);

/* The limit of the cgroup whose folder has this inode. */
bool ledger_limit(const struct ledger *ledger, const struct gpu *gpu, uint64_t cgroup, uint64_t *bytes);

/* Appends a limit. It drops what this process holds, as closing any descriptor of the file does. */
bool ledger_set_limit(const char *root, const struct gpu *gpu, uint64_t cgroup, uint64_t bytes);

/* Holds `mib` MiB until the process ends. Fails with ENOMEM if the GPU or the cgroup's limit lacks the room. */
bool ledger_hold(const struct ledger *ledger, const struct gpu *gpu, uint64_t mib, unsigned busy);

/* Makes the stake `mib` MiB large. Fails with ENOMEM if the GPU or the cgroup's limit lacks the room. */
bool ledger_stake(const struct ledger *ledger, const struct gpu *gpu, struct stake *stake, uint64_t mib);

/* Marks a GPU as open in this process, until that ends. */
bool ledger_attach(const struct ledger *ledger, const struct gpu *gpu);

/* Whether any process has the GPU open, or holds memory on it. */
bool ledger_in_use(const struct ledger *ledger, const struct gpu *gpu);

#endif
