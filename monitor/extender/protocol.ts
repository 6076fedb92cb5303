import * as z from 'zod';
import { clusterPodSchema } from '../cluster/cluster-pod.js';

/** The most nodes that Kubernetes supports, with room to spare. */
const MAX_NODES = 20_000;

/** These go into the API server's paths. */
const name = z.string().regex(/^[a-z\d]([a-z\d.-]{0,251}[a-z\d])?$/, 'not the name of a Kubernetes object');

/** The protocol's structs have no JSON tags, and Go reads their keys in any case. */
function anyCase<T extends z.ZodType>(schema: T): z.ZodPreprocess<T> {
  const lower = (value: unknown): unknown =>
    value instanceof Object
      ? Object.fromEntries(Object.entries(value).map(([key, each]) => [key.toLowerCase(), each]))
      : value;
  return z.preprocess(lower, schema);
}

/** A pod that the API server does not hold comes from a simulation, and will never be bound. */
const stored = z
  .object({ metadata: z.object({ resourceVersion: z.string().optional() }) })
  .transform(({ metadata }) => ({ stored: Boolean(metadata.resourceVersion) }));
const node = z.looseObject({ metadata: z.looseObject({ name: z.string() }) });

/** The request of filter and prioritize. A scheduler with `nodeCacheCapable` sends names, others whole Nodes. */
export const extenderArgsSchema = anyCase(
  z.object({
    pod: z.intersection(clusterPodSchema, stored),
    nodenames: z.array(z.string()).max(MAX_NODES).nullish(),
    nodes: z.object({ items: z.array(node).max(MAX_NODES).nullish() }).nullish(),
  }),
)
  .refine(({ nodenames, nodes }) => nodenames ?? nodes, 'it has neither NodeNames nor Nodes')
  .transform(({ pod, nodenames, nodes }) => {
    const objects = nodenames ? undefined : (nodes?.items ?? []);
    return { pod, names: nodenames ?? objects?.map(({ metadata }) => metadata.name) ?? [], objects };
  });
export type ExtenderArgs = z.infer<typeof extenderArgsSchema>;

/** `ExtenderBindingArgs`. */
export const bindingSchema = anyCase(
  z.object({ podname: name, podnamespace: name, poduid: z.string().min(1), node: name }),
).transform(({ podname, podnamespace, poduid, node }) => ({
  name: podname,
  namespace: podnamespace,
  uid: poduid,
  node,
}));
export type Binding = z.infer<typeof bindingSchema>;

export interface FilterResult {
  NodeNames?: string[];
  Nodes?: { items: unknown[] };
  FailedNodes: Record<string, string>;
  /** Preemption leaves these alone. */
  FailedAndUnresolvableNodes: Record<string, string>;
}

export type HostPriorityList = { Host: string; Score: number }[];

export interface BindingResult {
  /** Empty if the pod is bound. */
  Error: string;
}
