import * as z from 'zod';
import { splitKey } from '../../shared/annotation-keys.js';
import { kubeletUid, type Pod, podHasEnded, podSchema } from '../../shared/kube/index.js';
import { MIRROR_KEY } from '../../shared/kube/pod.js';
import { ioAnnotations } from '../model/io-annotations.js';
import { keptName, tenantMetadataSchema } from './storage-objects.js';

/** The most volumes of one pod that are kept. A node of the large clouds attaches fewer disks. */
export const MAX_VOLUMES = 128;

/** One entry of `spec.volumes`. */
export interface VolumeSpec {
  name: string;
  /** kubelet mounts only what some container uses. */
  used: boolean;
  claimName?: string;
  /** Its claim is made for this pod. */
  ephemeral: boolean;
  /** The driver of an inline CSI volume. */
  driver?: string;
}

/** What the sidecar keeps of a pod. Its size has a bound, whatever the pod's is. */
export interface StoragePod {
  metadata: Pod['metadata'];
  /** See `kubeletUid`. */
  kubeletUid: string;
  /** In RFC 3339, which sorts as text. */
  createdAt: string;
  volumes: VolumeSpec[];
  /** It uses more than `MAX_VOLUMES` claims and CSI volumes. `volumes` is then empty. */
  hasTooManyVolumes: boolean;
  /** Its status shows no container that is yet to start. */
  hasStarted: boolean;
  /** Only the containers that the runtime has made. */
  status: Pod['status'];
}

const mounts = z.array(z.object({ name: z.string() })).optional();
const containers = z.array(z.object({ volumeMounts: mounts, volumeDevices: mounts })).default([]);
const volume = z.object({
  name: z.string(),
  persistentVolumeClaim: z.object({ claimName: z.string() }).optional(),
  ephemeral: z.object({}).optional(),
  csi: z.object({ driver: z.string() }).optional(),
});
const spec = z.object({
  containers,
  initContainers: containers,
  ephemeralContainers: containers,
  volumes: z.array(volume).default([]),
});

export const storagePodSchema = z
  .object({
    metadata: tenantMetadataSchema.extend({ creationTimestamp: z.string().nullish() }),
    spec,
    status: podSchema.shape.status,
  })
  .transform(({ metadata: { creationTimestamp, ...metadata }, spec, status }): StoragePod => {
    const hasEnded = podHasEnded({ status });
    const { kept, isLeftOut, hasTooManyVolumes } = chooseVolumes(spec);
    const volumes = (hasEnded ? [] : kept).map(({ name, used, persistentVolumeClaim, ephemeral, csi }) => ({
      ...{ name, used, ephemeral: ephemeral !== undefined, driver: csi?.driver },
      claimName: keptName(ephemeral ? `${metadata.name}-${name}` : persistentVolumeClaim?.claimName),
    }));
    const annotations =
      hasEnded || hasTooManyVolumes
        ? {}
        : ioAnnotations(
            { kind: 'pod', volumes: volumes.map(({ name }) => name) },
            metadata.annotations,
            (key) => isLeftOut(splitKey(key)?.volume ?? ''),
          );
    const mirror = metadata.annotations[MIRROR_KEY];
    const made = (statuses: Pod['status']['containerStatuses']): Pod['status']['containerStatuses'] =>
      hasEnded ? [] : statuses.filter(({ containerID }) => containerID);
    return {
      metadata: { ...metadata, annotations, ownerReferences: [] },
      kubeletUid: kubeletUid({
        metadata: { ...metadata, annotations: typeof mirror === 'string' ? { [MIRROR_KEY]: mirror } : {} },
        status,
      }),
      createdAt: creationTimestamp ?? '',
      volumes,
      hasTooManyVolumes,
      hasStarted:
        status.containerStatuses.filter(({ state }) => state.running).length === spec.containers.length &&
        made(status.ephemeralContainerStatuses).length === spec.ephemeralContainers.length,
      status: {
        phase: status.phase,
        containerStatuses: made(status.containerStatuses),
        initContainerStatuses: made(status.initContainerStatuses),
        ephemeralContainerStatuses: made(status.ephemeralContainerStatuses),
      },
    };
  });

/** The volumes that can take IO are never left out for others, so no number of those hides one from its ceiling. */
function chooseVolumes({ containers, initContainers, ephemeralContainers, volumes }: z.infer<typeof spec>): {
  kept: (z.infer<typeof volume> & { used: boolean })[];
  isLeftOut: (name: string) => boolean;
  hasTooManyVolumes: boolean;
} {
  const used = new Set<string>();
  for (const { volumeMounts = [], volumeDevices = [] } of [
    containers,
    initContainers,
    ephemeralContainers,
  ].flat())
    for (const { name } of [...volumeMounts, ...volumeDevices]) used.add(name);
  const takesIo = ({ name, persistentVolumeClaim, ephemeral, csi }: z.infer<typeof volume>): boolean =>
    used.has(name) && (persistentVolumeClaim ?? ephemeral ?? csi) !== undefined;
  let room = MAX_VOLUMES - volumes.filter(takesIo).length;
  const hasTooManyVolumes = room < 0;
  const kept = hasTooManyVolumes ? [] : volumes.filter((each) => takesIo(each) || room-- > 0);
  let leftOut: Set<string> | undefined;
  return {
    kept: kept.map((each) => ({ ...each, used: used.has(each.name) })),
    isLeftOut: (name) =>
      (leftOut ??= new Set(volumes.map((each) => each.name))).has(name) &&
      !kept.some((each) => each.name === name),
    hasTooManyVolumes,
  };
}
