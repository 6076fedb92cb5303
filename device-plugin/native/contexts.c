/* A context costs memory by itself, and takes its allocations and streams along when it ends. */
#include <pthread.h>
#include <stdlib.h>

#include "memory.h"
#include "nvml-usage.h"
#include "streams.h"
#include "usage-file.h"

static pthread_mutex_t attachments_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t primary_mutex = PTHREAD_MUTEX_INITIALIZER;
/* 0 while it is not active. */
static _Atomic handle primary;
static int primary_references;

static CUresult note(CUresult result, const handle *context, uint64_t bytes, const struct process_list *before) {
  if (result != CUDA_SUCCESS) {
    usage_file_release(bytes);
    return result;
  }
  holdings_put((struct holding){.kind = CONTEXT, .key = *context, .charged = bytes, .context = *context});
  nvml_usage_context_made(before);
  return result;
}

static void refund(handle context) {
  struct holding own;
  if (holdings_get(CONTEXT, context, &own)) nvml_usage_context_ended();
  usage_file_release(holdings_drop_context(context));
}

#define RETURN_CREATED(name, ...)                                                                            \
  REQUIRE_SHARE();                                                                                           \
  uint64_t bytes = share_limits().context_bytes;                                                             \
  if (!memory_charge(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;                                                \
  struct process_list *before = nvml_usage_before_context();                                                      \
  CUresult result = note(REAL(name, context, __VA_ARGS__), context, bytes, before);                          \
  free(before);                                                                                              \
  return result

#define FIRST_FORMS(suffix)                                                                                  \
  CUresult cuCtxCreate##suffix(handle *context, unsigned flags, int device) {                                \
    RETURN_CREATED(cuCtxCreate##suffix, flags, device);                                                      \
  }                                                                                                          \
  CUresult cuGLCtxCreate##suffix(handle *context, unsigned flags, int device) {                              \
    RETURN_CREATED(cuGLCtxCreate##suffix, flags, device);                                                    \
  }                                                                                                          \
  CUresult cuVDPAUCtxCreate##suffix(handle *context, unsigned flags, int device, unsigned vdpau, void *finder) { \
    RETURN_CREATED(cuVDPAUCtxCreate##suffix, flags, device, vdpau, finder);                                  \
  }
FIRST_FORMS()
FIRST_FORMS(_v2)

CUresult cuCtxCreate_v3(handle *context, void *affinities, int count, unsigned flags, int device) {
  RETURN_CREATED(cuCtxCreate_v3, affinities, count, flags, device);
}

CUresult cuCtxCreate_v4(handle *context, void *options, unsigned flags, int device) {
  RETURN_CREATED(cuCtxCreate_v4, options, flags, device);
}

static CUresult destroy(CUresult (*real)(handle), handle context) {
  REQUIRE_SHARE();
  streams_forget_all();
  CUresult result = real ? real(context) : CUDA_ERROR_NOT_SUPPORTED;
  if (result == CUDA_SUCCESS) refund(context);
  return result;
}

CUresult cuCtxDestroy(handle context) { return destroy(driver.cuCtxDestroy, context); }
CUresult cuCtxDestroy_v2(handle context) { return destroy(driver.cuCtxDestroy_v2, context); }

/* Changes how often a context is attached, unless that would go below zero. Says whether it did. */
static bool count_attachment(handle context, int change) {
  struct holding own;
  pthread_mutex_lock(&attachments_mutex);
  bool counted = holdings_get(CONTEXT, context, &own) && (change > 0 || own.count > 0) && holdings_take(CONTEXT, context, &own);
  if (counted) {
    own.count += (uint64_t)change;
    holdings_put(own);
  }
  pthread_mutex_unlock(&attachments_mutex);
  return counted;
}

CUresult cuCtxAttach(handle *context, unsigned flags) {
  REQUIRE_SHARE();
  CUresult result = REAL(cuCtxAttach, context, flags);
  if (result == CUDA_SUCCESS) count_attachment(*context, 1);
  return result;
}

/* It ends the context only if no attachment is left to undo. */
CUresult cuCtxDetach(handle context) {
  REQUIRE_SHARE();
  if (!count_attachment(context, -1)) return destroy(driver.cuCtxDetach, context);
  CUresult result = REAL(cuCtxDetach, context);
  if (result != CUDA_SUCCESS) count_attachment(context, 1);
  return result;
}

static bool is_primary_active(int device) {
  unsigned flags;
  int active = 0;
  REAL(cuDevicePrimaryCtxGetState, device, &flags, &active);
  return active;
}

static CUresult activate_primary(handle *context, int device, const struct process_list *before) {
  uint64_t bytes = share_limits().context_bytes;
  if (!memory_charge(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  /* If it was activated past the wrappers, no new memory appears by which to find this process in NVML's list. */
  if (is_primary_active(device)) before = NULL;
  return note(REAL(cuDevicePrimaryCtxRetain, context, device), context, bytes, before);
}

CUresult cuDevicePrimaryCtxRetain(handle *context, int device) {
  REQUIRE_SHARE();
  struct process_list *before = primary ? NULL : nvml_usage_before_context();
  pthread_mutex_lock(&primary_mutex);
  CUresult result = primary ? REAL(cuDevicePrimaryCtxRetain, context, device) : activate_primary(context, device, before);
  if (result == CUDA_SUCCESS) {
    primary = *context;
    primary_references++;
  }
  pthread_mutex_unlock(&primary_mutex);
  free(before);
  return result;
}

/* A reset ends the context whatever its references, and leaves their number as it is. */
static CUresult let_go(CUresult (*real)(int), int device, bool reset) {
  REQUIRE_SHARE();
  pthread_mutex_lock(&primary_mutex);
  if (reset || primary_references <= 1) streams_forget_all();
  CUresult result = real ? real(device) : CUDA_ERROR_NOT_SUPPORTED;
  if (result == CUDA_SUCCESS) {
    if (!reset && primary_references > 0) primary_references--;
    if (reset || !is_primary_active(device)) {
      refund(primary);
      primary = 0;
    }
  }
  pthread_mutex_unlock(&primary_mutex);
  return result;
}

CUresult cuDevicePrimaryCtxRelease(int device) { return let_go(driver.cuDevicePrimaryCtxRelease, device, false); }
CUresult cuDevicePrimaryCtxRelease_v2(int device) { return let_go(driver.cuDevicePrimaryCtxRelease_v2, device, false); }
CUresult cuDevicePrimaryCtxReset(int device) { return let_go(driver.cuDevicePrimaryCtxReset, device, true); }
CUresult cuDevicePrimaryCtxReset_v2(int device) { return let_go(driver.cuDevicePrimaryCtxReset_v2, device, true); }

/* A green context keeps the primary one alive inside the driver. A reference of our own charges that for as long. */
CUresult cuGreenCtxCreate(handle *green, handle resources, int device, unsigned flags) {
  CUresult result = cuDevicePrimaryCtxRetain(&(handle){0}, device);
  if (result != CUDA_SUCCESS) return result;
  result = REAL(cuGreenCtxCreate, green, resources, device, flags);
  if (result != CUDA_SUCCESS) cuDevicePrimaryCtxRelease_v2(device);
  return result;
}

CUresult cuGreenCtxDestroy(handle green) {
  CUresult result = destroy(driver.cuGreenCtxDestroy, green);
  if (result == CUDA_SUCCESS) cuDevicePrimaryCtxRelease_v2(THE_DEVICE);
  return result;
}
