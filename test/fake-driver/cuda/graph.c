/* Graphs. Their nodes run in the order in which they were added, whatever they depend on. */
#include <stdlib.h>

#include "driver.h"
#include "faults.h"

struct exec {
  struct object object;
  /* It outlives its graph's handle. */
  struct graph *graph;
  int64_t ns;
  bool auto_free, has_memory;
};

struct node *add_node(struct graph *graph, int type) {
  struct node *node = calloc(1, sizeof *node);
  if (!node) abort();
  node->type = type;
  *(graph->last ? &graph->last->next : &graph->first) = node;
  return graph->last = node;
}

static int create_graph(void **graph) {
  *graph = create(GRAPH, sizeof(struct graph), NULL);
  return SUCCESS;
}

static int destroy_graph(void *graph) {
  end(alive(graph, GRAPH));
  return SUCCESS;
}

static int add_kernel(struct node **node, struct graph *graph, const struct kernel_node *kernel) {
  int64_t ns;
  TRY(kernel_time(kernel->function, kernel->parameters, &ns));
  (*node = add_node(graph, NODE_KERNEL))->ns = ns;
  return SUCCESS;
}

static int add_child(struct node **node, struct graph *graph, struct graph *child) {
  (*node = add_node(graph, NODE_CHILD))->child = child;
  for (const struct node *inner = child->first; inner; inner = inner->next)
    *add_node(graph, inner->type) = (struct node){NULL, inner->type, inner->ns, inner->block, inner->child, true};
  return SUCCESS;
}

static int get_child(const struct node *node, void **child) {
  if (node->type != NODE_CHILD) return INVALID_VALUE;
  *child = node->child;
  return SUCCESS;
}

static int add_any(struct node **node, struct graph *graph, struct any_node *any) {
  if (any->type == NODE_CHILD && any->child.ownership == CHILD_IS_MOVED)
    return add_child(node, graph, alive(any->child.graph, GRAPH));
  if (any->type == NODE_KERNEL) return add_kernel(node, graph, &any->kernel);
  if (any->type == NODE_ALLOC) return add_alloc_node(graph, &any->alloc, node);
  return any->type == NODE_FREE ? add_free_node(graph, any->freed, node) : INVALID_VALUE;
}

static int get_nodes(const struct graph *graph, struct node **nodes, size_t *count) {
  size_t found = 0;
  for (struct node *node = graph->first; node && (!nodes || found < *count); node = node->next) {
    if (node->nested) continue;
    if (nodes) nodes[found] = node;
    found++;
  }
  for (size_t i = found; nodes && i < *count; i++) nodes[i] = NULL;
  *count = found;
  return SUCCESS;
}

static int get_type(const struct node *node, int *type) {
  *type = node->type;
  return SUCCESS;
}

static int instantiate(void **out, struct graph *graph, uint64_t flags) {
  struct context *context;
  TRY(current_context(&context));
  int64_t ns = 0;
  bool has_memory = false;
  for (const struct node *node = graph->first; node; node = node->next) {
    ns += node->ns;
    has_memory |= node->block != NULL;
  }
  /* A graph with memory nodes has one instance at a time. */
  if (!out || (has_memory && graph->instantiated)) return INVALID_VALUE;
  graph->instantiated = true;
  struct exec *exec = *out = create(EXEC, sizeof *exec, context);
  *exec = (struct exec){exec->object, graph, ns, flags & INSTANTIATE_AUTO_FREE, has_memory};
  return SUCCESS;
}

static int destroy_exec(struct exec *exec) {
  exec->graph->instantiated = false;
  end(exec);
  return SUCCESS;
}

static int start(struct exec *exec, void *handle, bool per_thread, bool launch) {
  struct stream *stream;
  TRY(use_stream(handle, per_thread, &stream));
  if (stream->capture) return invalidate(stream->capture, CAPTURE_UNSUPPORTED);
  struct device *device = exec->object.owner->device;
  if (!launch) TRY(fault_in("cuGraphUpload"));
  if (!launch) return back_graph(exec->graph, device);
  if (exec->has_memory) TRY(run_graph_memory(exec->graph, device, exec->auto_free));
  spend(LAUNCH_NS);
  submit(stream, exec->ns);
  return SUCCESS;
}

static int instantiate_with(void **exec, struct graph *graph, struct instantiation *how, bool per_thread) {
  int result = instantiate(exec, graph, how->flags);
  if (result == SUCCESS && how->flags & INSTANTIATE_UPLOAD) {
    result = start(*exec, how->upload_stream, per_thread, false);
    if (result != SUCCESS) destroy_exec(*exec);
  }
  how->result = result != SUCCESS;
  return result;
}

API(cuGraphCreate, (void **graph, unsigned flags), create_graph(graph))
API(cuGraphDestroy, (void *graph), destroy_graph(graph))
API(cuGraphAddKernelNode_v2, (struct node **node, void *graph, void *after, size_t count, const struct kernel_node *kernel),
    add_kernel(node, alive(graph, GRAPH), kernel))
API(cuGraphAddNode, (struct node **node, void *graph, void *after, size_t count, struct any_node *any),
    add_any(node, alive(graph, GRAPH), any))
API(cuGraphAddNode_v2, (struct node **node, void *graph, void *after, void *edges, size_t count, struct any_node *any),
    add_any(node, alive(graph, GRAPH), any))
API(cuGraphGetNodes, (void *graph, struct node **nodes, size_t *count), get_nodes(alive(graph, GRAPH), nodes, count))
API(cuGraphNodeGetType, (void *node, int *type), get_type(node, type))
API(cuGraphChildGraphNodeGetGraph, (void *node, void **child), get_child(node, child))
API(cuGraphInstantiate, (void **exec, void *graph, void **failed, char *log, size_t size), instantiate(exec, alive(graph, GRAPH), 0))
API(cuGraphInstantiate_v2, (void **exec, void *graph, void **failed, char *log, size_t size), instantiate(exec, alive(graph, GRAPH), 0))
API(cuGraphInstantiateWithFlags, (void **exec, void *graph, uint64_t flags),
    flags & INSTANTIATE_UPLOAD ? INVALID_VALUE : instantiate(exec, alive(graph, GRAPH), flags))
STREAM_API(cuGraphInstantiateWithParams, (void **exec, void *graph, struct instantiation *how),
           instantiate_with(exec, alive(graph, GRAPH), how, per_thread))
API(cuGraphExecDestroy, (void *exec), destroy_exec(alive(exec, EXEC)))
STREAM_API(cuGraphUpload, (void *exec, void *stream), start(alive(exec, EXEC), stream, per_thread, false))
STREAM_API(cuGraphLaunch, (void *exec, void *stream), start(alive(exec, EXEC), stream, per_thread, true))
