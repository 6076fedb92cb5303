#include "nvml-usage.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

enum { NVML_SUCCESS = 0, MOST_PROCESSES = 1024 };
#define NOT_AVAILABLE UINT64_MAX

struct process {
  unsigned pid;
  uint64_t bytes;
  unsigned mig_instances[2];
};

struct process_list {
  unsigned count;
  struct process processes[MOST_PROCESSES];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int (*get_processes)(void *, unsigned *, struct process *);
static void *gpu;
/* This process is one of them. */
static struct process_list *_Atomic candidates;
/* NVML need not list a process that has none. */
static atomic_int contexts;

/* Only the node's own NVML will do, and not a stub that an image has put in front of it. */
static void *load_nvml(void) {
  void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY) ? dlopen("libnvidia-ml.real.so", RTLD_LAZY | RTLD_NOLOAD) : NULL;
  dlerror();
  return library;
}

/* NVML does not number GPUs as CUDA does. */
static bool read_uuid(char *text) {
  unsigned char uuid[16];
  if (REAL(cuDeviceGetUuid, uuid, THE_DEVICE) != CUDA_SUCCESS) return false;
  text += sprintf(text, "GPU");
  for (int i = 0; i < 16; i++) text += sprintf(text, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", uuid[i]);
  return true;
}

/* It calls the loader without the mutex, as a constructor that makes a context holds the loader's lock. */
static void open_gpu(void) {
  void *library = load_nvml(), *found = NULL;
  if (!library) return;
  int (*init)(void) = (int (*)(void))dlsym(library, "nvmlInit_v2");
  int (*find)(const char *, void **) = (int (*)(const char *, void **))dlsym(library, "nvmlDeviceGetHandleByUUID");
  /* The records of _v3 have another size in some releases of 535. */
  void *list = dlsym(library, "nvmlDeviceGetComputeRunningProcesses_v2");
  dlerror();
  char uuid[48];
  pthread_mutex_lock(&mutex);
  if (!gpu && init && find && list && read_uuid(uuid) && init() == NVML_SUCCESS && find(uuid, &found) == NVML_SUCCESS) {
    get_processes = (int (*)(void *, unsigned *, struct process *))list;
    gpu = found;
  }
  pthread_mutex_unlock(&mutex);
}

static struct process_list *list_processes(void) {
  struct process_list *list = malloc(sizeof *list);
  if (!list) return NULL;
  list->count = MOST_PROCESSES;
  pthread_mutex_lock(&mutex);
  bool listed = gpu && get_processes(gpu, &list->count, list->processes) == NVML_SUCCESS;
  pthread_mutex_unlock(&mutex);
  if (listed) return list;
  free(list);
  return NULL;
}

static uint64_t bytes_of(const struct process *process) { return process->bytes == NOT_AVAILABLE ? 0 : process->bytes; }

/* The least that the list shows for `pid`, or NOT_AVAILABLE. A sandbox may give many processes one pid. */
static uint64_t least_of(const struct process_list *list, unsigned pid) {
  uint64_t least = NOT_AVAILABLE;
  for (const struct process *each = list->processes; each < list->processes + list->count; each++)
    if (each->pid == pid && bytes_of(each) < least) least = bytes_of(each);
  return least;
}

struct process_list *nvml_usage_before_context(void) {
  if (candidates) return NULL;
  open_gpu();
  return list_processes();
}

void nvml_usage_context_made(const struct process_list *before) {
  contexts++;
  struct process_list *list = before ? list_processes() : NULL;
  if (!list) return;
  unsigned grown = 0;
  for (unsigned i = 0; i < list->count; i++) {
    uint64_t earlier = least_of(before, list->processes[i].pid);
    if (bytes_of(&list->processes[i]) > (earlier == NOT_AVAILABLE ? 0 : earlier)) list->processes[grown++] = list->processes[i];
  }
  list->count = grown;
  if (!atomic_compare_exchange_strong(&candidates, &(struct process_list *){NULL}, list)) free(list);
}

void nvml_usage_context_ended(void) { contexts--; }

uint64_t nvml_usage_bytes(void) {
  const struct process_list *possible = candidates;
  struct process_list *now = possible && possible->count > 0 && contexts > 0 ? list_processes() : NULL;
  if (!now) return 0;
  uint64_t least = NOT_AVAILABLE;
  for (unsigned i = 0; i < possible->count; i++) {
    uint64_t bytes = least_of(now, possible->processes[i].pid);
    if (bytes < least) least = bytes;
  }
  free(now);
  return least == NOT_AVAILABLE ? 0 : least;
}
