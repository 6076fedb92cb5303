import * as z from 'zod';
import { Watch, type WatchOptions } from './watch.js';

/** Labels, annotations or resources. */
export const strings = z.record(z.string(), z.string()).default({});

export const metadataSchema = z.object({
  uid: z.string(),
  name: z.string(),
  /** Empty for an object that has no namespace. */
  namespace: z.string().default(''),
  annotations: strings,
  deletionTimestamp: z.string().nullish(),
  ownerReferences: z.array(z.object({ kind: z.string(), uid: z.string() })).default([]),
});

export const containerSchema = z.object({
  name: z.string(),
  /** `Always` on an init container makes it a sidecar. */
  restartPolicy: z.string().optional(),
  resources: z.object({ limits: strings, requests: strings }).prefault({}),
});

const containers = z
  .array(
    containerSchema.extend({
      volumeMounts: z.array(z.object({ name: z.string() })).default([]),
      volumeDevices: z.array(z.object({ name: z.string() })).default([]),
    }),
  )
  .default([]);

const containerStatuses = z
  .array(
    z.object({
      name: z.string(),
      containerID: z.string().optional(),
      /** The requests that kubelet has granted, which lag behind a resize. */
      allocatedResources: z.object({ cpu: z.string().optional() }).optional(),
      state: z.object({ running: z.object({}).optional(), terminated: z.object({}).optional() }).default({}),
    }),
  )
  .default([]);

const volumeSchema = z.object({
  name: z.string(),
  persistentVolumeClaim: z.object({ claimName: z.string() }).optional(),
  ephemeral: z.object({}).optional(),
  csi: z.object({ driver: z.string(), volumeAttributes: strings }).optional(),
});

/** The fields that the agents read. Commands and environments, which may hold secrets, are dropped. */
export const podSchema = z.object({
  metadata: metadataSchema,
  spec: z.object({
    containers,
    initContainers: containers,
    ephemeralContainers: containers,
    volumes: z.array(volumeSchema).default([]),
  }),
  status: z
    .object({
      phase: z.string().default('Pending'),
      /** Only kubelet sets it. */
      startTime: z.string().nullish(),
      containerStatuses,
      initContainerStatuses: containerStatuses,
      ephemeralContainerStatuses: containerStatuses,
    })
    .prefault({}),
});
export type Pod = z.infer<typeof podSchema>;

/** `namespace/name`. */
export function podLabel({ metadata }: Pick<Pod, 'metadata'>): string {
  return `${metadata.namespace}/${metadata.name}`;
}

/** Whether none of its containers will ever run again. */
export function podHasEnded({ status }: { status: { phase: string } }): boolean {
  return status.phase === 'Succeeded' || status.phase === 'Failed';
}

/** On a static pod's mirror, its manifest's UID or hash. */
export const MIRROR_KEY = 'kubernetes.io/config.mirror';

/** The UIDs that the API server gives, as they are and as systemd spells them. */
const API_UID = /[\da-f]{8}([-_][\da-f]{4}){3}[-_][\da-f]{12}/i;

/**
 * The UID in kubelet's folders, cgroups and CRI labels. For a static pod that is its manifest's own UID or its hash, not
 * the mirror pod's UID. The annotation is never believed if it is a path. One that could point at an ordinary pod is
 * believed once kubelet has written the status: no pod can gain it later, and kubelet writes none for a made-up mirror.
 */
export function kubeletUid({
  metadata,
  status,
}: Pick<Pod, 'metadata'> & { status?: Pick<Pod['status'], 'startTime'> }): string {
  const uid = metadata.annotations[MIRROR_KEY] ?? '';
  const isStatic = /^[a-z\d][\w.-]{0,252}$/i.test(uid) && (!API_UID.test(uid) || Boolean(status?.startTime));
  return isStatic && metadata.ownerReferences.some(({ kind }) => kind === 'Node') ? uid : metadata.uid;
}

/** Watches the pods of one node, and no others. Call `run` on the result. */
export function watchNodePods(
  nodeName: string,
  options: Omit<WatchOptions<Pod>, 'path' | 'fieldSelector' | 'schema'>,
): Watch<Pod> {
  return new Watch({
    ...options,
    path: '/api/v1/pods',
    fieldSelector: `spec.nodeName=${nodeName}`,
    schema: podSchema,
  });
}
