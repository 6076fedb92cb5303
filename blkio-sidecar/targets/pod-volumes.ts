import type { Pod } from '../../shared/kube/index.js';
import type { ClaimLookup } from './claims.js';
import type { Claim, StorageClass } from './storage-objects.js';

export interface StorageVolume {
  kind: 'storage';
  name: string;
  driver: string;
  /** What kubelet calls its folder: the PV's name, or the volume's own if it is inline. */
  folder: string;
  block: boolean;
  /** kubelet mounts only what some container uses. */
  used: boolean;
  claim?: Claim;
  storageClass?: StorageClass;
  sizeBytes?: bigint;
  notedDevice?: string;
}

/** One entry of `spec.volumes`. */
export type PodVolume =
  | StorageVolume
  /** A claim that cannot be resolved to its PV yet. */
  | { kind: 'unknown'; name: string; why: string; loading: boolean }
  /** A ConfigMap, an emptyDir and the like. */
  | { kind: 'other'; name: string };

interface StorageLookups {
  claim: (namespace: string, name: string) => ClaimLookup;
  storageClass: (name: string) => StorageClass | undefined;
  /** Why the classes are not known, if they are not. */
  classesMissing?: string;
}

type VolumeSpec = Pod['spec']['volumes'][number];

export function claimNameOf(
  pod: Pod,
  { name, persistentVolumeClaim, ephemeral }: VolumeSpec,
): string | undefined {
  return ephemeral ? `${pod.metadata.name}-${name}` : persistentVolumeClaim?.claimName;
}

export function claimNames(pod: Pod): string[] {
  return pod.spec.volumes.flatMap((volume) => claimNameOf(pod, volume) ?? []);
}

export function describeVolumes(pod: Pod, lookups: StorageLookups): PodVolume[] {
  const { containers, initContainers, ephemeralContainers } = pod.spec;
  const usedNames = [...containers, ...initContainers, ...ephemeralContainers]
    .flatMap(({ volumeMounts, volumeDevices }) => [...volumeMounts, ...volumeDevices])
    .map(({ name }) => name);

  return pod.spec.volumes.map((spec): PodVolume => {
    const { name } = spec;
    const used = usedNames.includes(name);
    if (spec.csi) return { kind: 'storage', name, driver: spec.csi.driver, folder: name, block: false, used };
    const claimName = claimNameOf(pod, spec);
    if (claimName === undefined) return { kind: 'other', name };

    const unknown = (why: string, loading = false): PodVolume => ({ kind: 'unknown', name, why, loading });
    const found = lookups.claim(pod.metadata.namespace, claimName);
    if (found.missing !== undefined) return unknown(found.missing, found.loading);
    const { claim, volume } = found;
    if (spec.ephemeral && !claim.metadata.ownerReferences.some(({ uid }) => uid === pod.metadata.uid)) {
      return unknown(`PVC ${claimName} was not made for this pod`);
    }
    // The PV's class comes first: a tenant writes the claim, and must not get round a ceiling that way.
    const className = volume.className || claim.spec.storageClassName;
    if (className && lookups.classesMissing !== undefined) {
      return unknown(`cannot read StorageClass ${className}: ${lookups.classesMissing}`);
    }
    return {
      kind: 'storage',
      name,
      driver: volume.driver,
      folder: volume.name,
      block: volume.block,
      used,
      claim,
      storageClass: className ? lookups.storageClass(className) : undefined,
      sizeBytes: claim.status?.capacity ?? volume.sizeBytes,
      notedDevice: volume.notedDevice,
    };
  });
}
