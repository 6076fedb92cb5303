/* What a device says about itself. */
#include <stdio.h>
#include <string.h>

#include "driver.h"

int cuDriverGetVersion(int *version) {
  *version = 13000;
  return SUCCESS;
}

static int get(int *out, int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  *out = ordinal;
  return SUCCESS;
}

static int get_uuid(unsigned char uuid[16], int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  const char *text = device->gpu->uuid + strlen("GPU");
  for (int i = 0; i < 16; i++, text += 2) {
    if (*text == '-') text++;
    if (sscanf(text, "%2hhx", &uuid[i]) != 1) return INVALID_DEVICE;
  }
  return SUCCESS;
}

static int get_name(char *name, int size, int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  return size > 0 && snprintf(name, (size_t)size, "%s", device->gpu->name) >= 0 ? SUCCESS : INVALID_VALUE;
}

static int get_attribute(int *value, int attribute, int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  if (attribute == ATTRIBUTE_MULTIPROCESSORS) *value = FAKE_MULTIPROCESSORS;
  else if (attribute == ATTRIBUTE_THREADS_PER_MULTIPROCESSOR) *value = FAKE_THREADS_PER_MULTIPROCESSOR;
  else return INVALID_VALUE;
  return SUCCESS;
}

static int get_total(size_t *bytes, int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  if (!bytes) return INVALID_VALUE;
  *bytes = device->gpu->total - device->gpu->reserved;
  return SUCCESS;
}

static int get_info(size_t *available, size_t *total) {
  struct context *context;
  TRY(current_context(&context));
  if (available) *available = free_memory(context->device);
  return total ? get_total(total, ordinal_of(context->device)) : SUCCESS;
}

static int describe(void **description, void *resources) {
  *description = resources;
  return SUCCESS;
}

API(cuDeviceGetDevResource, (int device, void *resource, int type), type == RESOURCE_SM ? SUCCESS : INVALID_VALUE)
API(cuDevResourceGenerateDesc, (void **description, void *resources, unsigned count), describe(description, resources))
API(cuDeviceGet, (int *device, int ordinal), get(device, ordinal))
API(cuDeviceGetUuid, (unsigned char uuid[16], int device), get_uuid(uuid, device))
API(cuDeviceGetUuid_v2, (unsigned char uuid[16], int device), get_uuid(uuid, device))
API(cuDeviceGetName, (char *name, int size, int device), get_name(name, size, device))
API(cuDeviceGetAttribute, (int *value, int attribute, int device), get_attribute(value, attribute, device))
API(cuDeviceTotalMem_v2, (size_t *bytes, int device), get_total(bytes, device))
API(cuMemGetInfo_v2, (size_t *available, size_t *total), get_info(available, total))
