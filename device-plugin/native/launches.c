/* Every way to start a kernel or a graph. */
#include "graphs.h"
#include "pacer.h"

#define KERNEL_ARGUMENTS function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, parameters
#define KERNEL_KIND kind_of(function, (uint64_t)grid_x * grid_y * grid_z)

static unsigned kind_in(const struct launch_config *config, handle function) {
  return kind_of(function, config ? (uint64_t)config->grid[0] * config->grid[1] * config->grid[2] : 0);
}

#define STREAM_LAUNCHES(suffix, meant)                                                                       \
  CUresult cuLaunchKernel##suffix(KERNEL_PARAMETERS, void **extra) {                                         \
    RETURN_PACED(meant(stream), KERNEL_KIND, cuLaunchKernel##suffix, KERNEL_ARGUMENTS, extra);               \
  }                                                                                                          \
  CUresult cuLaunchCooperativeKernel##suffix(KERNEL_PARAMETERS) {                                            \
    RETURN_PACED(meant(stream), KERNEL_KIND, cuLaunchCooperativeKernel##suffix, KERNEL_ARGUMENTS);           \
  }                                                                                                          \
  CUresult cuLaunchKernelEx##suffix(const struct launch_config *config, handle function, void **parameters,  \
                                    void **extra) {                                                          \
    handle stream = meant(config ? config->stream : 0);                                                      \
    unsigned kind = kind_in(config, function);                                                               \
    RETURN_PACED(stream, kind, cuLaunchKernelEx##suffix, config, function, parameters, extra);               \
  }                                                                                                          \
  CUresult cuGraphLaunch##suffix(handle executable, handle stream) {                                         \
    REQUIRE_SHARE();                                                                                         \
    pacer_admit(meant(stream));                                                                              \
    CUresult result = graph_prepare(executable, meant(stream));                                              \
    if (result != CUDA_SUCCESS) return result;                                                               \
    result = REAL(cuGraphLaunch##suffix, executable, stream);                                                \
    return pacer_launched(result, meant(stream), kind_of(executable, 0));                                    \
  }
STREAM_LAUNCHES(, or_legacy)
STREAM_LAUNCHES(_ptsz, or_per_thread)

/* With one GPU, the list has one entry. */
CUresult cuLaunchCooperativeKernelMultiDevice(struct device_launch *list, unsigned count, unsigned flags) {
  const struct device_launch *launch = list && count ? list : &(struct device_launch){0};
  handle stream = or_legacy(launch->config.stream);
  RETURN_PACED(stream, kind_in(&launch->config, launch->function), cuLaunchCooperativeKernelMultiDevice, list, count, flags);
}

CUresult cuLaunch(handle function) { RETURN_PACED(STREAM_LEGACY, kind_of(function, 1), cuLaunch, function); }

#define GRID_KIND kind_of(function, (uint64_t)width * (uint64_t)height)

CUresult cuLaunchGrid(handle function, int width, int height) {
  RETURN_PACED(STREAM_LEGACY, GRID_KIND, cuLaunchGrid, function, width, height);
}

CUresult cuLaunchGridAsync(handle function, int width, int height, handle stream) {
  RETURN_PACED(or_legacy(stream), GRID_KIND, cuLaunchGridAsync, function, width, height, stream);
}
