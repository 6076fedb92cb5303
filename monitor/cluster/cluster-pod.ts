import * as z from 'zod';
import { type Annotations, isPlacementKey } from '../../shared/gpu/annotations.js';
import { type ContainerRequest, gpuRequestsOf } from '../../shared/gpu/pod-requests.js';
import { type Profile, PROFILES } from '../../shared/gpu/profile.js';
import { kubeletUid, metadataSchema, podHasEnded } from '../../shared/kube/index.js';

/** Until a pod has a node, any of them may come to apply. */
const ALL_PROFILES = Object.values(PROFILES);
// One empty value for all pods, since tens of thousands are kept.
const NO_ENTRIES: Readonly<Record<string, never>> = {};

/** The fields that the monitor keeps of each of the cluster's pods. */
export interface ClusterPod {
  /** kubelet's UID, which reports use. It differs from the API server's only for a static pod. */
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
  /** Only those that placement reads. */
  readonly annotations: Annotations;
  /** By profile, what its containers request under that profile's resource names. */
  readonly requests: Readonly<Partial<Record<Profile['name'], readonly ContainerRequest[]>>>;
  /** The number of those requests under all profiles. Zero unless it is a GPU pod. */
  readonly requestCount: number;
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
  const requests = ALL_PROFILES.map(
    // The copy has no spare capacity, which would take more memory than the requests do.
    ({ name, resourceNames }) => [name, gpuRequestsOf(spec, resourceNames).slice()] as const,
  ).filter(([, containers]) => containers.length > 0);
  const annotations = Object.entries(metadata.annotations).filter(([key]) =>
    ALL_PROFILES.some((profile) => isPlacementKey(key, profile)),
  );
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
    annotations: annotations.length > 0 ? Object.fromEntries(annotations) : NO_ENTRIES,
    requests: requests.length > 0 ? Object.fromEntries(requests) : NO_ENTRIES,
    requestCount: requests.reduce((count, [, containers]) => count + containers.length, 0),
  };
});

export function labelOf({ namespace, name }: ClusterPod): string {
  return `${namespace}/${name}`;
}
