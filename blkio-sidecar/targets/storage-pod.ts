import { resolve } from 'node:path';
import * as z from 'zod';
import { splitKey } from '../../shared/annotation-keys.js';
import { kubeletUid, type Pod, podHasEnded, podSchema } from '../../shared/kube/index.js';
import { MIRROR_KEY } from '../../shared/kube/pod.js';
import { ioAnnotations } from '../model/io-annotations.js';
import { keptExcerpt } from '../model/kept-excerpt.js';
import { IN_TREE_DRIVER, keptName, tenantMetadataSchema } from './storage-objects.js';

/** The most volumes of one pod that are kept. A node of the large clouds attaches fewer disks. */
export const MAX_VOLUMES = 128;

const MAX_PATH_LENGTH = 1024;
/** The storage that a pod may name without a claim or a CSI driver, and that kubelet mounts under the volume's name. */
const INLINE_KINDS = ['iscsi', 'fc', 'rbd', 'nfs', 'cephfs', 'flexVolume'];
/** kubelet hands these to a CSI driver, and mounts them under a name that it makes up. */
const MIGRATED_KINDS = [
  'awsElasticBlockStore',
  'azureDisk',
  'azureFile',
  'cinder',
  'gcePersistentDisk',
  'portworxVolume',
  'vsphereVolume',
];

/** One entry of `spec.volumes`. */
export interface VolumeSpec {
  name: string;
  /** kubelet mounts only what some container uses. */
  used: boolean;
  claimName?: string;
  /** Its claim is made for this pod. */
  ephemeral: boolean;
  /** The driver of an inline CSI volume, or the kind of other inline storage. */
  driver?: string;
  emptyDir?: 'disk' | 'memory';
  hostPath?: string;
  /** The first container to start that mounts it, and where. */
  user?: { container: string; path: string };
}

/** What the sidecar keeps of a pod. Its size has a bound, whatever the pod's is. */
export interface StoragePod {
  metadata: Pod['metadata'];
  /** See `kubeletUid`. */
  kubeletUid: string;
  /** In RFC 3339, which sorts as text. */
  createdAt: string;
  volumes: VolumeSpec[];
  /** The emptyDirs on disk that it mounts, even those that `volumes` has no room for. */
  emptyDirs: string[];
  /** It uses more than `MAX_VOLUMES` claims and CSI volumes. `volumes` is then empty. */
  hasTooManyVolumes: boolean;
  /** Its status shows no container that is yet to start. */
  hasStarted: boolean;
  /** Only the containers that the runtime has made. */
  status: Pod['status'];
}

const mounts = z.array(z.object({ name: z.string(), mountPath: z.string().optional() })).optional();
const containers = z
  .array(z.object({ name: z.string().default(''), volumeMounts: mounts, volumeDevices: mounts }))
  .default([]);
const volume = z.looseObject({
  name: z.string(),
  persistentVolumeClaim: z.object({ claimName: z.string() }).optional(),
  ephemeral: z.object({}).optional(),
  csi: z.object({ driver: z.string() }).optional(),
  emptyDir: z.object({ medium: z.string().optional() }).optional(),
  hostPath: z.object({ path: z.string() }).optional(),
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
    const { kept, users, isLeftOut, hasTooManyVolumes } = chooseVolumes(spec);
    const volumes = (hasEnded ? [] : kept).map((each): VolumeSpec => {
      const { name, persistentVolumeClaim, ephemeral, emptyDir, hostPath } = each;
      const { container = '', path } = users.get(name) ?? {};
      const mayBeLink =
        (takesIo(each) || hostPath !== undefined) && path !== undefined && path.length <= MAX_PATH_LENGTH;
      return {
        ...{ name, used: users.has(name), ephemeral: ephemeral !== undefined, driver: driverOf(each) },
        claimName: keptName(ephemeral ? `${metadata.name}-${name}` : persistentVolumeClaim?.claimName),
        ...(emptyDir && { emptyDir: emptyDir.medium ? 'memory' : 'disk' }),
        ...(hostPath && { hostPath: keptExcerpt(hostPath.path, MAX_PATH_LENGTH) }),
        ...(mayBeLink && { user: { container, path: resolve('/', path) } }),
      };
    });
    const emptyDirs = (hasEnded ? [] : spec.volumes).filter(
      ({ name, emptyDir }) => emptyDir && !emptyDir.medium && users.has(name),
    );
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
      emptyDirs: emptyDirs.slice(0, MAX_VOLUMES).map(({ name }) => name),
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

type Volume = z.infer<typeof volume>;

function driverOf(each: Volume): string | undefined {
  if (MIGRATED_KINDS.some((kind) => kind in each)) return IN_TREE_DRIVER;
  return each.csi?.driver ?? INLINE_KINDS.find((kind) => kind in each);
}

function takesIo(each: Volume): boolean {
  return (each.persistentVolumeClaim ?? each.ephemeral ?? driverOf(each)) !== undefined;
}

/** The volumes that can take IO are never left out for others, so no number of those hides one from its ceiling. */
function chooseVolumes({ containers, initContainers, ephemeralContainers, volumes }: z.infer<typeof spec>): {
  kept: Volume[];
  /** Has each volume that is used. */
  users: Map<string, { container: string; path: string | undefined }>;
  isLeftOut: (name: string) => boolean;
  hasTooManyVolumes: boolean;
} {
  const users = new Map<string, { container: string; path: string | undefined }>();
  for (const { name: container, volumeMounts = [], volumeDevices = [] } of [
    initContainers,
    containers,
    ephemeralContainers,
  ].flat())
    for (const { name, mountPath } of [...volumeMounts, ...volumeDevices])
      if (!users.has(name)) users.set(name, { container, path: mountPath });
  const isNeeded = (each: Volume): boolean => users.has(each.name) && takesIo(each);
  let room = MAX_VOLUMES - volumes.filter(isNeeded).length;
  const hasTooManyVolumes = room < 0;
  const kept = hasTooManyVolumes ? [] : volumes.filter((each) => isNeeded(each) || room-- > 0);
  let leftOut: Set<string> | undefined;
  return {
    kept,
    users,
    isLeftOut: (name) =>
      (leftOut ??= new Set(volumes.map((each) => each.name))).has(name) &&
      !kept.some((each) => each.name === name),
    hasTooManyVolumes,
  };
}
