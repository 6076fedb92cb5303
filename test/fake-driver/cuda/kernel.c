/* The launches of a module's kernel. */
#include "module.h"

enum { ITERATION_NS = 2, SHORTEST_NS = 1000, ITERATIONS_OFFSET = 8 };

static int set_parameter(struct module *function, int offset, unsigned value) {
  if (offset == ITERATIONS_OFFSET) function->iterations = (int)value;
  return SUCCESS;
}

int kernel_time(void *function, void **parameters, int64_t *ns) {
  if (!function) return INVALID_HANDLE;
  struct module *module = alive(function, MODULE);
  TRY(finish_loading(module));
  *ns = (int64_t)(parameters ? *(int *)parameters[1] : module->iterations) * ITERATION_NS;
  if (*ns < SHORTEST_NS) *ns = SHORTEST_NS;
  return SUCCESS;
}

static int launch(void *function, void *handle, bool per_thread, void **parameters) {
  struct stream *stream;
  int64_t ns;
  TRY(use_stream(handle, per_thread, &stream));
  TRY(kernel_time(function, parameters, &ns));
  if (((struct object *)function)->owner != stream->object.owner) return INVALID_HANDLE;
  spend(LAUNCH_NS);
  if (stream->capture) add_node(stream->capture, NODE_KERNEL)->ns = ns;
  else submit(stream, ns);
  return SUCCESS;
}

static int launch_on_devices(const struct device_launch *list, unsigned count) {
  if (!list || count == 0) return INVALID_VALUE;
  for (unsigned i = 0; i < count; i++) TRY(launch(list[i].function, list[i].stream, false, list[i].parameters));
  return SUCCESS;
}

#define SHAPE unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared_bytes

API(cuParamSeti, (void *function, int offset, unsigned value), set_parameter(alive(function, MODULE), offset, value))
STREAM_API(cuLaunchKernel, (void *function, SHAPE, void *stream, void **parameters, void **extra),
           launch(function, stream, per_thread, parameters))
STREAM_API(cuLaunchCooperativeKernel, (void *function, SHAPE, void *stream, void **parameters),
           launch(function, stream, per_thread, parameters))
STREAM_API(cuLaunchKernelEx, (const struct launch_config *config, void *function, void **parameters, void **extra),
           config ? launch(function, config->stream, per_thread, parameters) : INVALID_VALUE)
API(cuLaunchCooperativeKernelMultiDevice, (struct device_launch *list, unsigned count, unsigned flags),
    launch_on_devices(list, count))
API(cuLaunch, (void *function), launch(function, NULL, false, NULL))
API(cuLaunchGrid, (void *function, int width, int height), launch(function, NULL, false, NULL))
API(cuLaunchGridAsync, (void *function, int width, int height, void *stream), launch(function, stream, false, NULL))
