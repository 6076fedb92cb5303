/* Graph allocations. A node gets its address at once, and physical memory at an upload or a launch. The device
 * keeps that memory for all graphs until it is trimmed. */
#include "driver.h"
#include "faults.h"

#define RESERVE_STEP (32 * MIB)

struct graph_block {
  struct object object;
  struct alloc_node parameters;
  struct device *device;
  /* From the launch of its node until it is freed. */
  bool live;
};

static uint64_t size_of(const struct graph_block *block) { return round_up(block->parameters.bytes, GRANULE); }

static struct graph_block *block_at(uint64_t address) {
  EACH(struct graph_block, block, GRAPH_BLOCK)
    if (block->parameters.address == address) return block;
  return NULL;
}

static uint64_t live_bytes(const struct device *device) {
  uint64_t bytes = 0;
  EACH(struct graph_block, block, GRAPH_BLOCK)
    if (block->live && block->device == device) bytes += size_of(block);
  return bytes;
}

int add_alloc_node(struct graph *graph, struct alloc_node *parameters, struct node **node) {
  struct device *device;
  if (!parameters || parameters->bytes == 0) return INVALID_VALUE;
  TRY(find_device(parameters->pool.location.id, &device));
  if (parameters->bytes > device->gpu->total) return OUT_OF_MEMORY;
  parameters->address = new_address(parameters->bytes);
  struct graph_block *block = create(GRAPH_BLOCK, sizeof *block, NULL);
  block->parameters = *parameters;
  block->device = device;
  (*node = add_node(graph, NODE_ALLOC))->block = block;
  return SUCCESS;
}

int add_free_node(struct graph *graph, uint64_t address, struct node **node) {
  struct graph_block *block = block_at(address);
  if (!block) return INVALID_VALUE;
  (*node = add_node(graph, NODE_FREE))->block = block;
  return SUCCESS;
}

int back_graph(const struct graph *graph, struct device *device) {
  int64_t growth = 0, peak = 0;
  for (const struct node *node = graph->first; node; node = node->next) {
    if (node->type == NODE_ALLOC && !node->block->live) growth += (int64_t)size_of(node->block);
    if (node->type == NODE_FREE) growth -= (int64_t)size_of(node->block);
    if (growth > peak) peak = growth;
  }
  if (peak == 0) return SUCCESS;
  uint64_t needed = round_up(live_bytes(device) + (uint64_t)peak, RESERVE_STEP);
  if (needed <= device->graph_reserved) return SUCCESS;
  TRY(take_memory(device, needed - device->graph_reserved));
  device->graph_reserved = needed;
  return SUCCESS;
}

int run_graph_memory(const struct graph *graph, struct device *device, bool auto_free) {
  for (const struct node *node = graph->first; node; node = node->next)
    if (node->type == NODE_ALLOC && node->block->live && !auto_free) return INVALID_VALUE;
  TRY(back_graph(graph, device));
  for (const struct node *node = graph->first; node; node = node->next)
    if (node->block) node->block->live = node->type == NODE_ALLOC;
  return SUCCESS;
}

int free_graph_block(uint64_t address) {
  struct graph_block *block = block_at(address);
  if (!block || !block->live) return INVALID_VALUE;
  block->live = false;
  return SUCCESS;
}

static int trim(int ordinal) {
  struct device *device;
  TRY(find_device(ordinal, &device));
  uint64_t needed = round_up(live_bytes(device), RESERVE_STEP);
  return_memory(device, device->graph_reserved - needed);
  device->graph_reserved = needed;
  return SUCCESS;
}

static int get_attribute(int ordinal, int attribute, uint64_t *value) {
  struct device *device;
  TRY(fault_in("cuDeviceGetGraphMemAttribute"));
  TRY(find_device(ordinal, &device));
  if (attribute == GRAPH_RESERVED) *value = device->graph_reserved;
  else if (attribute == GRAPH_USED) *value = live_bytes(device);
  else return INVALID_VALUE;
  return SUCCESS;
}

static int get_allocation(const struct node *node, struct alloc_node *parameters) {
  if (node->type != NODE_ALLOC) return INVALID_VALUE;
  *parameters = node->block->parameters;
  return SUCCESS;
}

static int get_freed(const struct node *node, uint64_t *address) {
  if (node->type != NODE_FREE) return INVALID_VALUE;
  *address = node->block->parameters.address;
  return SUCCESS;
}

API(cuGraphAddMemAllocNode, (struct node **node, void *graph, void *after, size_t count, struct alloc_node *parameters),
    add_alloc_node(alive(graph, GRAPH), parameters, node))
API(cuGraphAddMemFreeNode, (struct node **node, void *graph, void *after, size_t count, uint64_t address),
    add_free_node(alive(graph, GRAPH), address, node))
API(cuGraphMemAllocNodeGetParams, (void *node, struct alloc_node *parameters), get_allocation(node, parameters))
API(cuGraphMemFreeNodeGetParams, (void *node, uint64_t *address), get_freed(node, address))
API(cuDeviceGraphMemTrim, (int device), trim(device))
API(cuDeviceGetGraphMemAttribute, (int device, int attribute, void *value), get_attribute(device, attribute, value))
