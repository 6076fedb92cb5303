/* Arrays and mipmaps. They are charged their texels; the driver's padding is left to NVML to find. */
#include "memory.h"

enum { LAYERED = 0x01, CUBEMAP = 0x04, SPARSE = 0x40, DEFERRED_MAPPING = 0x80 };

static uint64_t bits_per_texel(unsigned format, uint64_t channels) {
  switch (format) {
  case 0x01: case 0x08: /* 8-bit integers */
  case 0xc0: case 0xc1: case 0xc2: case 0xc6: case 0xc7: case 0xc8: /* normalised */
    return 8 * channels;
  case 0x02: case 0x09: case 0x10: /* 16-bit integers, half */
  case 0xc3: case 0xc4: case 0xc5: case 0xc9: case 0xca: case 0xcb: /* normalised */
    return 16 * channels;
  case 0x03: case 0x0a: case 0x20: /* 32-bit integers, float */
    return 32 * channels;
  case 0x91: case 0x92: case 0x97: case 0x98: /* BC1, BC4 */
    return 4;
  default: /* the other block-compressed formats; video and packed ones, which take from 12 to 64 */
    return format >= 0x93 && format <= 0x9e ? 8 : 32;
  }
}

static uint64_t at_level(size_t extent, unsigned level) { return extent >> level ? extent >> level : 1; }

static uint64_t bytes_of(const struct array_3d_descriptor *array, unsigned levels) {
  /* Such arrays get their memory from cuMemCreate. */
  if (!array || array->flags & (SPARSE | DEFERRED_MAPPING)) return 0;
  uint64_t total = 0;
  for (unsigned level = 0; level < 64 && (level == 0 || level < levels); level++) {
    uint64_t area = times(at_level(array->width, level), at_level(array->height, level));
    uint64_t texels = times(area, at_level(array->depth, array->flags & (LAYERED | CUBEMAP) ? 0 : level));
    uint64_t bits = times(texels, bits_per_texel(array->format, array->channels));
    if (bits == UINT64_MAX) return UINT64_MAX;
    total += bits / 8;
  }
  return total;
}

CUresult cuArrayCreate(handle *array, const struct array_descriptor_v1 *flat) {
  struct array_3d_descriptor shape = {0};
  if (flat) shape = (struct array_3d_descriptor){flat->width, flat->height, 0, flat->format, flat->channels, 0};
  RETURN_ALLOCATED(ARRAY, array, bytes_of(&shape, 1), cuArrayCreate, array, flat);
}

CUresult cuArray3DCreate(handle *array, const struct array_3d_descriptor_v1 *old) {
  struct array_3d_descriptor shape = {0};
  if (old) shape = (struct array_3d_descriptor){old->width, old->height, old->depth, old->format, old->channels, old->flags};
  RETURN_ALLOCATED(ARRAY, array, bytes_of(&shape, 1), cuArray3DCreate, array, old);
}

CUresult cuArrayCreate_v2(handle *array, const struct array_descriptor *flat) {
  struct array_3d_descriptor shape = {0};
  if (flat) shape = (struct array_3d_descriptor){flat->width, flat->height, 0, flat->format, flat->channels, 0};
  RETURN_ALLOCATED(ARRAY, array, bytes_of(&shape, 1), cuArrayCreate_v2, array, flat);
}

CUresult cuArray3DCreate_v2(handle *array, const struct array_3d_descriptor *shape) {
  RETURN_ALLOCATED(ARRAY, array, bytes_of(shape, 1), cuArray3DCreate_v2, array, shape);
}

CUresult cuMipmappedArrayCreate(handle *mipmap, const struct array_3d_descriptor *shape, unsigned levels) {
  RETURN_ALLOCATED(MIPMAP, mipmap, bytes_of(shape, levels), cuMipmappedArrayCreate, mipmap, shape, levels);
}

CUresult cuArrayDestroy(handle array) { RETURN_FREED(ARRAY, array, cuArrayDestroy, array); }

CUresult cuMipmappedArrayDestroy(handle mipmap) { RETURN_FREED(MIPMAP, mipmap, cuMipmappedArrayDestroy, mipmap); }
