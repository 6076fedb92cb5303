/* The codes and layouts of the CUDA driver API that the fake driver and its clients use. */
#ifndef CUDA_ABI_H
#define CUDA_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  UNSUPPORTED_LIMIT = 215,
  INVALID_HANDLE = 400,
  ILLEGAL_STATE = 401,
  NOT_FOUND = 500,
  NOT_READY = 600,
  CONTEXT_IS_DESTROYED = 709,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901,
  CAPTURE_UNMATCHED = 903,
  CAPTURE_ISOLATION = 905,
  CAPTURE_IMPLICIT = 906,
  CAPTURED_EVENT = 907,
  CAPTURE_WRONG_THREAD = 908,
};

enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2 };
enum { STREAM_NON_BLOCKING = 1 };
enum { PROC_PER_THREAD = 2 };
enum { LOCATION_DEVICE = 1, LOCATION_HOST_NUMA = 3 };
enum { ALLOCATION_PINNED = 1, ALLOCATION_MANAGED = 2 };
enum { LIMIT_STACK = 0, LIMIT_HEAP = 2 };
enum { RESOURCE_SM = 1, GREEN_DEFAULT_STREAM = 1 };
enum { ATTRIBUTE_MULTIPROCESSORS = 16, ATTRIBUTE_THREADS_PER_MULTIPROCESSOR = 39 };
/* The fake's answers, by which each KiB of a thread's stack takes 256 MiB. */
enum { FAKE_MULTIPROCESSORS = 128, FAKE_THREADS_PER_MULTIPROCESSOR = 2048 };
enum { POOL_RELEASE_THRESHOLD = 4, POOL_RESERVED = 5, POOL_USED = 7 };
enum { GRAPH_USED = 0, GRAPH_RESERVED = 2 };
enum { NODE_KERNEL = 0, NODE_CHILD = 4, NODE_ALLOC = 10, NODE_FREE = 11 };
enum { CHILD_IS_MOVED = 1 };
enum { INSTANTIATE_AUTO_FREE = 1, INSTANTIATE_UPLOAD = 2 };
enum { ARRAY_LAYERED = 1, ARRAY_CUBEMAP = 4, ARRAY_SPARSE = 0x40, ARRAY_DEFERRED = 0x80 };
enum { FORMAT_U8 = 1, FORMAT_U16, FORMAT_U32, FORMAT_I8 = 8, FORMAT_I16, FORMAT_I32, FORMAT_HALF = 16, FORMAT_FLOAT = 32 };

struct location {
  int type, id;
};

struct array_2d {
  size_t width, height;
  int format;
  unsigned channels;
};

struct array_3d {
  size_t width, height, depth;
  int format;
  unsigned channels, flags;
};

struct array_2d_v1 {
  unsigned width, height;
  int format;
  unsigned channels;
};

struct array_3d_v1 {
  unsigned width, height, depth;
  int format;
  unsigned channels, flags;
};

struct allocation_properties {
  int type, handle_types;
  struct location location;
  void *win32;
  unsigned char flags[8];
};

struct pool_properties {
  int type, handle_types;
  struct location location;
  void *win32;
  size_t max_size;
  unsigned char reserved[56];
};

struct alloc_node {
  struct pool_properties pool;
  const void *access;
  size_t access_count, bytes;
  uint64_t address;
};

struct kernel_node {
  void *function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
  void *kernel, *context;
};

struct any_node {
  int type, reserved[3];
  union {
    long long room[29];
    struct kernel_node kernel;
    struct alloc_node alloc;
    struct {
      void *graph;
      int ownership;
    } child;
    uint64_t freed;
  };
  long long reserved_too;
};

struct instantiation {
  uint64_t flags;
  void *upload_stream, *failed_node;
  int result;
};

struct launch_config {
  unsigned grid[3], block[3], shared_bytes;
  void *stream, *attributes;
  unsigned attribute_count;
};

struct device_launch {
  void *function;
  unsigned grid[3], block[3], shared_bytes;
  void *stream, **parameters;
};

_Static_assert(sizeof(struct array_2d) == 24, "CUDA_ARRAY_DESCRIPTOR");
_Static_assert(sizeof(struct array_3d) == 40, "CUDA_ARRAY3D_DESCRIPTOR");
_Static_assert(sizeof(struct allocation_properties) == 32, "CUmemAllocationProp");
_Static_assert(sizeof(struct pool_properties) == 88, "CUmemPoolProps");
_Static_assert(sizeof(struct alloc_node) == 120, "CUDA_MEM_ALLOC_NODE_PARAMS");
_Static_assert(sizeof(struct kernel_node) == 72, "CUDA_KERNEL_NODE_PARAMS");
_Static_assert(sizeof(struct any_node) == 256, "CUgraphNodeParams");
_Static_assert(sizeof(struct instantiation) == 32, "CUDA_GRAPH_INSTANTIATE_PARAMS");
_Static_assert(sizeof(struct launch_config) == 56, "CUlaunchConfig");
_Static_assert(sizeof(struct device_launch) == 56, "CUDA_LAUNCH_PARAMS");

#endif
