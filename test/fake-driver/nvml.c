/* A fake libnvidia-ml.so.1, with the layouts and return codes of the real one.
 *
 * Four files at the driver's root steer it; controls.ts writes them. GPU is a minor number.
 *
 * `fault` has lines `WORD [GPU]`, and breaks it until they go. Without a GPU, `hang` and `crash` hit all, and
 * the others the first.
 *   unloaded  nvmlInit_v2 finds no kernel module
 *   asleep    nvmlInit_v2 blocks, as while it wakes GPUs without persistence mode
 *   hang      calls on the GPU block
 *   crash     calls on the GPU kill the process
 *   lost      it has fallen off the bus
 *   unknown   calls on it fail with an unknown error
 *   mig       it is in MIG mode
 *   reset     the driver asks for it to be reset
 *   unsized   it reports no memory, like a GB10
 *   numa      it is a NUMA node, whose caches count as used, like a GH200
 *   denied    setting a memory limit is not permitted
 *   forgetful it accepts a memory limit, and keeps none
 *   remap     it has failed to remap a row of memory
 *   wild      the first sample of a process's utilisation is far above 100%
 *   stale     that sample is older than was asked for
 *   bare      it has no sensors, events, topology or utilisation, like an old or virtual GPU
 *
 * `settings` has lines `WORD GPU NUMBER`.
 *   brand     its nvmlBrandType_t; the default is 14, as on an H100
 *   mode      its nvmlComputeMode_t: 0 is the default, 2 prohibited and 3 exclusive
 *   recovery  the nvmlDeviceGpuRecoveryAction_t that the driver asks for
 *
 * `xids` has lines `GPU XID`. Each one that is appended is an event.
 *
 * `topology` has lines `nvlink GPU GPU COUNT`, `switch GPU 0 COUNT` and `pcie GPU GPU LEVEL`. */
#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <time.h>
#include <unistd.h>

#include "nvml-double.h"

enum { RECOVERY_ACTION_FIELD = 230, BRAND_NVIDIA = 14, INIT_FLAG_NO_ATTACH = 2 };

struct memory_v2 {
  unsigned version;
  unsigned long long total, reserved, free, used;
};

struct process_info {
  unsigned pid;
  unsigned long long used_gpu_memory;
  unsigned gpu_instance_id, compute_instance_id;
};

struct process_utilization {
  unsigned pid;
  unsigned long long timestamp;
  unsigned sm, memory, encoder, decoder;
};

struct field_value {
  unsigned field, scope;
  long long timestamp, latency;
  int type, status;
  union {
    unsigned ui;
    unsigned long long ull;
  } value;
};

_Static_assert(sizeof(struct process_utilization) == 32, "nvmlProcessUtilizationSample_t");
_Static_assert(sizeof(struct field_value) == 40, "nvmlFieldValue_t");
_Static_assert(sizeof(struct memory_v2) == 40, "nvmlMemory_v2_t");
_Static_assert(sizeof(struct process_info) == 24, "nvmlProcessInfo_t");

char root[PATH_MAX];
struct ledger ledger;
unsigned users;

FILE *open_control(const char *name) {
  char path[PATH_MAX + 16];
  snprintf(path, sizeof path, "%s/%s", root, name);
  return fopen(path, "r");
}

int watch_controls(void) {
  int fd = inotify_init1(IN_CLOEXEC);
  if (fd < 0 || inotify_add_watch(fd, root, IN_MODIFY | IN_MOVED_TO) >= 0) return fd;
  close(fd);
  return -1;
}

bool has_fault(const char *name, const struct gpu *gpu) {
  FILE *file = open_control("fault");
  if (!file) return false;
  bool found = false, hits_all = !gpu || strcmp(name, "hang") == 0 || strcmp(name, "crash") == 0;
  char line[64], word[16];
  while (!found && fgets(line, sizeof line, file)) {
    unsigned minor = 0;
    int fields = sscanf(line, "%15s %u", word, &minor);
    found = fields > 0 && strcmp(word, name) == 0 && ((fields == 1 && hits_all) || (gpu && gpu->minor == minor));
  }
  fclose(file);
  return found;
}

static unsigned setting(const char *name, const struct gpu *gpu, unsigned otherwise) {
  FILE *file = open_control("settings");
  if (!file) return otherwise;
  char word[16];
  for (unsigned minor, value; fscanf(file, "%15s %u %u", word, &minor, &value) == 3;)
    if (strcmp(word, name) == 0 && minor == gpu->minor) otherwise = value;
  fclose(file);
  return otherwise;
}

void nap(void) { nanosleep(&(struct timespec){.tv_nsec = NAP_MS * 1000000}, NULL); }

int check(const struct gpu *gpu, const void *out) {
  if (users == 0) return UNINITIALIZED;
  if (!gpu || !out) return INVALID_ARGUMENT;
  while (has_fault("hang", gpu)) nap();
  if (has_fault("crash", gpu)) raise(SIGKILL);
  if (has_fault("unknown", gpu)) return UNKNOWN;
  return has_fault("lost", gpu) ? GPU_IS_LOST : SUCCESS;
}

static int copy_text(char *out, unsigned size, const char *text) {
  if (strlen(text) >= size) return INSUFFICIENT_SIZE;
  strcpy(out, text);
  return SUCCESS;
}

const char *nvmlErrorString(int status) {
  switch (status) {
    case SUCCESS: return "Success";
    case UNINITIALIZED: return "Uninitialized";
    case INVALID_ARGUMENT: return "Invalid Argument";
    case NOT_SUPPORTED: return "Not Supported";
    case NO_PERMISSION: return "Insufficient Permissions";
    case NOT_FOUND: return "Not Found";
    case INSUFFICIENT_SIZE: return "Insufficient Size";
    case DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case TIMEOUT: return "Timeout";
    case GPU_IS_LOST: return "GPU is lost";
    case ARGUMENT_VERSION_MISMATCH: return "Argument version mismatch";
    default: return "Unknown Error";
  }
}

/* A process can open only the GPUs whose device nodes it has. */
static void attach(const struct gpu *gpu) {
  char node[PATH_MAX + 32];
  snprintf(node, sizeof node, "%s/dev/nvidia%u", root, gpu->minor);
  if (access(node, F_OK) == 0) ledger_attach(&ledger, gpu);
}

/* nvml.h says both that the start opens no GPU, and that a flag keeps it from doing so. This takes the worse case. */
int nvmlInitWithFlags(unsigned flags) {
  if (users == 0) {
    Dl_info self;
    if (!dladdr(root, &self)) return DRIVER_NOT_LOADED;
    ledger_find_root(self.dli_fname, root);
    while (has_fault("asleep", NULL)) nap();
    if (has_fault("unloaded", NULL) || !ledger_open(&ledger, root)) return DRIVER_NOT_LOADED;
  }
  for (unsigned i = 0; i < ledger.count && !(flags & INIT_FLAG_NO_ATTACH); i++) attach(&ledger.gpus[i]);
  users++;
  return SUCCESS;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

/* The ledger stays open: closing it would drop the locks by which this process holds memory through libcuda. */
int nvmlShutdown(void) {
  if (users == 0) return UNINITIALIZED;
  users--;
  return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  if (users == 0) return UNINITIALIZED;
  return version ? copy_text(version, size, DRIVER_VERSION) : INVALID_ARGUMENT;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  if (users == 0) return UNINITIALIZED;
  if (!count) return INVALID_ARGUMENT;
  *count = ledger.count;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const struct gpu **gpu) {
  CHECK(index < ledger.count ? &ledger.gpus[index] : NULL, gpu);
  *gpu = &ledger.gpus[index];
  attach(*gpu);
  return SUCCESS;
}

/* It asks each GPU in turn, so it fails or hangs with any that it meets on the way. */
int nvmlDeviceGetHandleByUUID(const char *uuid, const struct gpu **gpu) {
  if (users == 0) return UNINITIALIZED;
  if (!uuid) return INVALID_ARGUMENT;
  for (unsigned i = 0; i < ledger.count; i++) {
    CHECK(&ledger.gpus[i], gpu);
    if (strcmp(ledger.gpus[i].uuid, uuid) == 0) return nvmlDeviceGetHandleByIndex_v2(i, gpu);
  }
  return NOT_FOUND;
}

int nvmlDeviceGetUUID(const struct gpu *gpu, char *uuid, unsigned size) {
  CHECK(gpu, uuid);
  return copy_text(uuid, size, gpu->uuid);
}

int nvmlDeviceGetName(const struct gpu *gpu, char *name, unsigned size) {
  CHECK(gpu, name);
  return copy_text(name, size, gpu->name);
}

int nvmlDeviceGetBrand(const struct gpu *gpu, unsigned *brand) {
  CHECK_OPTIONAL(gpu, brand);
  *brand = setting("brand", gpu, BRAND_NVIDIA);
  return SUCCESS;
}

int nvmlDeviceGetMinorNumber(const struct gpu *gpu, unsigned *minor) {
  CHECK(gpu, minor);
  *minor = gpu->minor;
  return SUCCESS;
}

int describe_pci(unsigned minor, struct pci_info *pci) {
  unsigned device = (6 + minor) % 32;
  *pci = (struct pci_info){.device = device, .pci_device_id = 0x233010de};
  snprintf(pci->bus_id_legacy, sizeof pci->bus_id_legacy, "0000:00:%02X.0", device);
  snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:00:%02X.0", device);
  return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(const struct gpu *gpu, struct pci_info *pci) {
  CHECK(gpu, pci);
  return describe_pci(gpu->minor, pci);
}

int nvmlDeviceGetNumaNodeId(const struct gpu *gpu, unsigned *node) {
  CHECK(gpu, node);
  *node = 2;
  return has_fault("numa", gpu) ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMigMode(const struct gpu *gpu, unsigned *current, unsigned *pending) {
  CHECK(gpu, current);
  CHECK(gpu, pending);
  *current = *pending = has_fault("mig", gpu);
  return SUCCESS;
}

int nvmlDeviceGetComputeMode(const struct gpu *gpu, unsigned *mode) {
  CHECK_OPTIONAL(gpu, mode);
  *mode = setting("mode", gpu, 0);
  return SUCCESS;
}

int nvmlDeviceGetSupportedEventTypes(const struct gpu *gpu, unsigned long long *types) {
  CHECK(gpu, types);
  *types = 0xff9f;
  return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const struct gpu *gpu, struct memory_v2 *memory) {
  CHECK(gpu, memory);
  if (memory->version != (sizeof *memory | 2u << 24)) return ARGUMENT_VERSION_MISMATCH;
  if (has_fault("unsized", gpu)) return NOT_SUPPORTED;
  memory->total = gpu->total;
  memory->reserved = gpu->reserved;
  /* The kernel keeps its caches on a GPU that is a NUMA node. */
  memory->used = ledger_used(&ledger, gpu) + (has_fault("numa", gpu) ? gpu->total / 16 : 0);
  memory->free = memory->total - memory->reserved - memory->used;
  return SUCCESS;
}

/* The first version gives total, free and used, and counts what is reserved as used. */
int nvmlDeviceGetMemoryInfo(const struct gpu *gpu, unsigned long long memory[3]) {
  CHECK(gpu, memory);
  if (has_fault("unsized", gpu)) return NOT_SUPPORTED;
  memory[0] = gpu->total;
  memory[2] = gpu->reserved + ledger_used(&ledger, gpu);
  memory[1] = memory[0] - memory[2];
  return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v2(const struct gpu *gpu, unsigned *count, struct process_info *infos) {
  CHECK(gpu, count);
  struct holder holders[MAX_HOLDERS];
  unsigned room = *count;
  *count = ledger_holders(&ledger, gpu, holders);
  if (*count > room) return INSUFFICIENT_SIZE;
  if (*count > 0 && !infos) return INVALID_ARGUMENT;
  for (unsigned i = 0; i < *count; i++)
    infos[i] = (struct process_info){holders[i].pid, holders[i].bytes, UINT_MAX, UINT_MAX};
  return SUCCESS;
}

int nvmlDeviceGetGraphicsRunningProcesses_v2(const struct gpu *gpu, unsigned *count, struct process_info *infos) {
  (void)infos;
  CHECK(gpu, count);
  *count = 0;
  return SUCCESS;
}

/* Release 535.98 lacks these. */
#ifndef WITHOUT_V3
int nvmlDeviceGetComputeRunningProcesses_v3(const struct gpu *gpu, unsigned *count, struct process_info *infos) {
  return nvmlDeviceGetComputeRunningProcesses_v2(gpu, count, infos);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(const struct gpu *gpu, unsigned *count, struct process_info *infos) {
  return nvmlDeviceGetGraphicsRunningProcesses_v2(gpu, count, infos);
}
#endif

static unsigned busy_percent(const struct gpu *gpu) {
  struct holder holders[MAX_HOLDERS];
  unsigned sum = 0;
  for (unsigned i = ledger_holders(&ledger, gpu, holders); i > 0; i--) sum += holders[i - 1].busy;
  return sum > 100 ? 100 : sum;
}

/* nvml.h promises an error only for no buffer at all, so one that is too small is filled without a word. */
int nvmlDeviceGetProcessUtilization(const struct gpu *gpu, struct process_utilization *samples, unsigned *count,
                                    unsigned long long since) {
  CHECK_OPTIONAL(gpu, count);
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  unsigned long long micros = (unsigned long long)now.tv_sec * 1000000 + (unsigned long long)now.tv_nsec / 1000;
  struct holder holders[MAX_HOLDERS];
  unsigned room = samples ? *count : 0, held = since < micros ? ledger_holders(&ledger, gpu, holders) : 0;
  *count = 0;
  for (unsigned i = 0; i < held; i++)
    if (holders[i].busy > 0 && (*count)++ < room)
      samples[*count - 1] = (struct process_utilization){holders[i].pid, micros, holders[i].busy, 1, 2, 3};
  if (*count == 0) return NOT_FOUND;
  if (!samples) return INSUFFICIENT_SIZE;
  if (*count > room) *count = room;
  if (*count > 0 && has_fault("wild", gpu)) samples[0].sm = 21845;
  if (*count > 0 && has_fault("stale", gpu)) samples[0].timestamp = since - 1;
  return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(const struct gpu *gpu, unsigned rates[2]) {
  CHECK_OPTIONAL(gpu, rates);
  rates[0] = busy_percent(gpu);
  rates[1] = rates[0] / 2;
  return SUCCESS;
}

int nvmlDeviceGetTemperature(const struct gpu *gpu, int sensor, unsigned *celsius) {
  CHECK_OPTIONAL(gpu, celsius);
  *celsius = 30 + busy_percent(gpu) / 2;
  return sensor == 0 ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetPowerUsage(const struct gpu *gpu, unsigned *milliwatts) {
  CHECK_OPTIONAL(gpu, milliwatts);
  *milliwatts = 70500 + busy_percent(gpu) * 6000;
  return SUCCESS;
}

int nvmlDeviceGetRemappedRows(const struct gpu *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
                              unsigned *failed) {
  CHECK_OPTIONAL(gpu, failed);
  /* Rows that were remapped, or wait to be, do no harm. */
  *corrected = *uncorrected = *pending = 1;
  *failed = has_fault("remap", gpu);
  return SUCCESS;
}

int nvmlDeviceGetFieldValues(const struct gpu *gpu, int count, struct field_value *values) {
  CHECK(gpu, values);
  for (int i = 0; i < count; i++) {
    bool known = values[i].field == RECOVERY_ACTION_FIELD && !has_fault("bare", gpu);
    values[i].type = 1;
    values[i].status = known ? SUCCESS : NOT_SUPPORTED;
    /* The value of a field that failed is undefined. */
    values[i].value.ui = known ? setting("recovery", gpu, has_fault("reset", gpu)) : 1;
  }
  return SUCCESS;
}
