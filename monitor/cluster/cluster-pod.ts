import * as z from 'zod';
import type { Annotations } from '../../shared/gpu/annotations.js';
import type { Role } from '../../shared/gpu/grant.js';
import { withRoles } from '../../shared/gpu/pod-containers.js';
import {
  GPU_MANAGER_RESOURCE_NAMES,
  RESOURCE_NAMES,
  type ResourceNames,
} from '../../shared/gpu/resources.js';
import { kubeletUid, metadataSchema, podHasEnded } from '../../shared/kube/index.js';
import { countOf, parseQuantity } from '../../shared/kube/quantity.js';

const NAMINGS = [RESOURCE_NAMES, GPU_MANAGER_RESOURCE_NAMES];
const PLACING_KEY = /^(kube-ration\.io\/gpu-(uuid|model|placement)|tencent\.com\/predicate-gpu-idx-\d+)$/;
const NONE: readonly never[] = [];
const NO_ANNOTATIONS: Annotations = {};

/** What one container asks for under one pair of resource names. */
export interface Ask {
  readonly names: ResourceNames;
  readonly container: string;
  readonly role: Role;
  /** Its place in `spec.containers`, or -1. */
  readonly appIndex: number;
  readonly core: number;
  /** In units. */
  readonly memory: number;
}

/** The little that is kept of each of the cluster's pods. */
export interface ClusterPod {
  /** kubelet's, by which reports name it. It is the API server's too, unless the pod is static. */
  readonly uid: string;
  readonly namespace: string;
  readonly name: string;
  /** Undefined until it is bound. */
  readonly nodeName: string | undefined;
  /** When it was bound, by the API server's clock and to the second. */
  readonly scheduledAt: number | undefined;
  readonly stage: 'pending' | 'running' | 'ended';
  readonly terminating: boolean;
  /** The kind of its controller. */
  readonly controller: string | undefined;
  /** Only those that bear on placement. */
  readonly annotations: Annotations;
  /** In the order in which the containers start. Empty unless it is a GPU pod. */
  readonly asks: readonly Ask[];
}

const containers = z
  .array(
    z.object({
      name: z.string(),
      restartPolicy: z.string().optional(),
      resources: z
        .object({ limits: z.record(z.string(), z.union([z.string(), z.number()])).optional() })
        .optional(),
    }),
  )
  .default([]);

const pod = z.object({
  metadata: metadataSchema.extend({
    creationTimestamp: z.string().nullish(),
    ownerReferences: z
      .array(z.object({ kind: z.string(), uid: z.string(), controller: z.boolean().optional() }))
      .default([]),
  }),
  spec: z.object({ nodeName: z.string().optional(), containers, initContainers: containers }),
  status: z
    .object({
      phase: z.string().default('Pending'),
      conditions: z
        .array(z.object({ type: z.string(), lastTransitionTime: z.string().nullish() }))
        .default([]),
    })
    .prefault({}),
});

export const clusterPodSchema = pod.transform(({ metadata, spec, status }): ClusterPod => {
  const asks = asksIn(spec);
  const placing = Object.entries(metadata.annotations).filter(([key]) => PLACING_KEY.test(key));
  const since =
    status.conditions.find(({ type }) => type === 'PodScheduled')?.lastTransitionTime ??
    metadata.creationTimestamp;
  return {
    uid: kubeletUid({ metadata }),
    namespace: metadata.namespace,
    name: metadata.name,
    nodeName: spec.nodeName || undefined,
    scheduledAt: (spec.nodeName && Date.parse(since ?? '')) || undefined,
    stage: podHasEnded({ status }) ? 'ended' : status.phase === 'Pending' ? 'pending' : 'running',
    terminating: Boolean(metadata.deletionTimestamp),
    controller: metadata.ownerReferences.find(({ controller }) => controller)?.kind,
    annotations: placing.length > 0 ? Object.fromEntries(placing) : NO_ANNOTATIONS,
    asks: asks.length > 0 ? asks : NONE,
  };
});

/** What a pod asks of a plugin that serves `names`. */
export function asksOf({ asks }: ClusterPod, { core }: ResourceNames): Ask[] {
  return asks.filter(({ names }) => names.core === core);
}

export function labelOf({ namespace, name }: ClusterPod): string {
  return `${namespace}/${name}`;
}

function asksIn(spec: z.infer<typeof pod>['spec']): Ask[] {
  return withRoles(spec).flatMap(({ container, role }, position) => {
    const amount = (name: string): number => {
      const limit = container.resources?.limits?.[name];
      return limit === undefined ? 0 : countOf(parseQuantity(String(limit)) ?? 0n);
    };
    const appIndex = role === 'app' ? position - spec.initContainers.length : -1;
    return NAMINGS.map((names) => ({
      names,
      container: container.name,
      role,
      appIndex,
      core: amount(names.core),
      memory: amount(names.memory),
    })).filter(({ core, memory }) => core > 0 || memory > 0);
  });
}
