/* Functions from before CUDA 3.2 and deprecated ones, in terms of today's. They are for one thread at a time. */
#include "driver.h"

int cuCtxCreate_v2(void **, unsigned, int), cuCtxDestroy_v2(void *), cuCtxGetCurrent(void **);
int cuMemAlloc_v2(uint64_t *, size_t), cuMemAllocPitch_v2(uint64_t *, size_t *, size_t, size_t, unsigned), cuMemFree_v2(uint64_t);
int cuArray3DCreate_v2(void **, const struct array_3d *);
int cuMemGetInfo_v2(size_t *, size_t *), cuDeviceTotalMem_v2(size_t *, int);

/* A pointer of 32 bits is an index here. */
static uint64_t addresses[256];
static unsigned given, attachments;

static unsigned shorten(uint64_t address) {
  unsigned pointer = 1 + given++ % 255;
  addresses[pointer] = address;
  return pointer;
}

static unsigned clamp(size_t bytes) { return bytes > UINT32_MAX ? UINT32_MAX : (unsigned)bytes; }

int cuCtxCreate(void **context, unsigned flags, int device) { return cuCtxCreate_v2(context, flags, device); }
int cuGLCtxCreate_v2(void **context, unsigned flags, int device) { return cuCtxCreate_v2(context, flags, device); }

int cuCtxAttach(void **context, unsigned flags) {
  attachments++;
  return cuCtxGetCurrent(context);
}

int cuCtxDetach(void *context) {
  if (attachments == 0) return cuCtxDestroy_v2(context);
  attachments--;
  return SUCCESS;
}

int cuMemAlloc(unsigned *pointer, unsigned bytes) {
  uint64_t address;
  TRY(cuMemAlloc_v2(&address, bytes));
  *pointer = shorten(address);
  return SUCCESS;
}

int cuMemAllocPitch(unsigned *pointer, unsigned *pitch, unsigned width, unsigned height, unsigned element) {
  uint64_t address;
  size_t wide_pitch;
  TRY(cuMemAllocPitch_v2(&address, &wide_pitch, width, height, element));
  *pointer = shorten(address);
  *pitch = clamp(wide_pitch);
  return SUCCESS;
}

int cuMemFree(unsigned pointer) { return pointer < 256 ? cuMemFree_v2(addresses[pointer]) : INVALID_VALUE; }

int cuArrayCreate(void **array, const struct array_2d_v1 *old) {
  return cuArray3DCreate_v2(array, &(struct array_3d){old->width, old->height, 0, old->format, old->channels, 0});
}

int cuArray3DCreate(void **array, const struct array_3d_v1 *old) {
  return cuArray3DCreate_v2(array, &(struct array_3d){old->width, old->height, old->depth, old->format, old->channels, old->flags});
}

int cuMemGetInfo(unsigned *available, unsigned *total) {
  size_t wide[2];
  TRY(cuMemGetInfo_v2(&wide[0], &wide[1]));
  *available = clamp(wide[0]);
  *total = clamp(wide[1]);
  return SUCCESS;
}

int cuDeviceTotalMem(unsigned *total, int device) {
  size_t wide;
  TRY(cuDeviceTotalMem_v2(&wide, device));
  *total = clamp(wide);
  return SUCCESS;
}
