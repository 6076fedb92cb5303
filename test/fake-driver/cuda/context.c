/* Contexts, primary and created, and each thread's stack of them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

#define CONTEXT_BYTES (518 * MIB)
enum { STACK_DEPTH = 16 };

static _Thread_local struct context *stack[STACK_DEPTH];
static _Thread_local unsigned depth;

/* A primary context keeps its handle while it is inactive. */
static bool is_active(const struct context *context) { return context && context->client >= 0; }

static int check(struct context *context) {
  if (!context) return INVALID_CONTEXT;
  return is_active(alive(context, CONTEXT)) ? SUCCESS : CONTEXT_IS_DESTROYED;
}

int current_context(struct context **context) { return check(*context = depth ? stack[depth - 1] : NULL); }

static struct context *new_context(struct device *device) {
  struct context *context = create(CONTEXT, sizeof *context, NULL);
  context->device = device;
  context->client = -1;
  return context;
}

static int activate(struct context *context) {
  TRY(take_memory(context->device, CONTEXT_BYTES));
  context->client = timeline_join(&context->device->timeline);
  if (!is_active(context)) {
    return_memory(context->device, CONTEXT_BYTES);
    return OUT_OF_MEMORY;
  }
  memset(context->recent, 0, sizeof context->recent);
  memset(context->queued, 0, sizeof context->queued);
  memset(context->reached, 0, sizeof context->reached);
  context->legacy = create(STREAM, sizeof *context->legacy, context);
  return SUCCESS;
}

/* Pools, graph allocations and cuMemCreate's memory belong to the device, and outlive it. */
static void deactivate(struct context *context) {
  if (!is_active(context)) return;
  for (enum kind kind = 0; kind < KINDS; kind++) {
    for (struct object *each = first_of(kind), *next; each; each = next) {
      next = each->next;
      if (each->owner == context) end(each);
    }
  }
  timeline_leave(&context->device->timeline, context->client);
  context->client = -1;
  return_memory(context->device, CONTEXT_BYTES);
}

static int retain_primary(void **out, int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  if (!device->primary) device->primary = new_context(device);
  if (!is_active(device->primary)) TRY(activate(device->primary));
  device->primary_users++;
  *out = device->primary;
  return SUCCESS;
}

static int release_primary(int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  if (device->primary_users == 0) return INVALID_CONTEXT;
  if (--device->primary_users == 0) deactivate(device->primary);
  return SUCCESS;
}

/* A reset does not release it. */
static int reset_primary(int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  deactivate(device->primary);
  return SUCCESS;
}

static int get_primary_state(int ordinal, unsigned *flags, int *active) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  *flags = 0;
  *active = is_active(device->primary);
  return SUCCESS;
}

static int push(void *context) {
  if (!context || depth == STACK_DEPTH) return INVALID_VALUE;
  struct context *pushed = stack[depth++] = alive(context, CONTEXT);
  if (pushed->green && pushed->user && pushed->user != this_thread()) {
    fputs("fake libcuda: a green context was made current to a second thread\n", stderr);
    abort();
  }
  pushed->user = this_thread();
  return SUCCESS;
}

static int pop(void **context) {
  if (depth == 0) return INVALID_CONTEXT;
  stack[--depth]->user = 0;
  if (context) *context = stack[depth];
  return SUCCESS;
}

static int set_current(void *context) {
  pop(NULL);
  return context ? push(context) : SUCCESS;
}

static int get_current(void **context) {
  *context = depth ? stack[depth - 1] : NULL;
  return SUCCESS;
}

static int create_context(void **out, int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  struct context *context = new_context(device);
  TRY(activate(context));
  return push(*out = context);
}

/* Its handle serves as both kinds of context. */
static int create_green(void **out, int ordinal) {
  TRY(create_context(out, ordinal));
  stack[depth - 1]->green = true;
  return pop(NULL);
}

static int from_green(void **context, void *green) {
  *context = alive(green, CONTEXT);
  return SUCCESS;
}

static int destroy(struct context *context) {
  TRY(check(context));
  if (context == context->device->primary) return INVALID_CONTEXT;
  deactivate(context);
  end(context);
  if (depth && stack[depth - 1] == context) depth--;
  return SUCCESS;
}

static int get_device(int *ordinal, struct context *context) {
  TRY(context ? check(context) : current_context(&context));
  *ordinal = ordinal_of(context->device);
  return SUCCESS;
}

static int synchronize(struct context *context) {
  TRY(context ? check(context) : current_context(&context));
  int result = SUCCESS;
  EACH(struct stream, stream, STREAM)
    if (stream->capture && stream->object.owner == context) result = invalidate(stream->capture, CAPTURE_UNSUPPORTED);
  TRY(result);
  drain(context);
  pools_see_synchronization();
  return SUCCESS;
}

API(cuDevicePrimaryCtxRetain, (void **context, int device), retain_primary(context, device))
API(cuDevicePrimaryCtxRelease, (int device), release_primary(device))
API(cuDevicePrimaryCtxRelease_v2, (int device), release_primary(device))
API(cuDevicePrimaryCtxReset, (int device), reset_primary(device))
API(cuDevicePrimaryCtxReset_v2, (int device), reset_primary(device))
API(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *active), get_primary_state(device, flags, active))
API(cuCtxCreate_v2, (void **context, unsigned flags, int device), create_context(context, device))
API(cuCtxCreate_v3, (void **context, void *affinity, int count, unsigned flags, int device), create_context(context, device))
API(cuCtxCreate_v4, (void **context, void *parameters, unsigned flags, int device), create_context(context, device))
API(cuCtxDestroy, (void *context), destroy(context))
API(cuCtxDestroy_v2, (void *context), destroy(context))
API(cuGreenCtxCreate, (void **green, void *resources, int device, unsigned flags), create_green(green, device))
API(cuCtxFromGreenCtx, (void **context, void *green), from_green(context, green))
API(cuGreenCtxDestroy, (void *green), destroy(green))
API(cuCtxPushCurrent_v2, (void *context), push(context))
API(cuCtxPopCurrent_v2, (void **context), pop(context))
API(cuCtxSetCurrent, (void *context), set_current(context))
API(cuCtxGetCurrent, (void **context), get_current(context))
API(cuCtxGetDevice, (int *device), get_device(device, NULL))
API(cuCtxGetDevice_v2, (int *device, void *context), get_device(device, context))
API(cuCtxSynchronize, (void), synchronize(NULL))
API(cuCtxSynchronize_v2, (void *context), synchronize(context))
