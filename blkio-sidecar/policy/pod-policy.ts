import { KEY_PREFIX } from '../../shared/annotation-keys.js';
import { IO_KEYS } from '../../shared/cgroup/io-throttle.js';
import type { DiskCapacity } from '../model/reservation.js';
import type { PodVolume } from '../targets/pod-volumes.js';
import type { StorageClass } from '../targets/storage-objects.js';
import { MAX_VOLUMES, type StoragePod } from '../targets/storage-pod.js';
import { type AnnotationProblem, type LastGood, readAnnotations, type IoAnnotations } from './annotations.js';
import { type Decision, decideLimits, floorOf, type Floors } from './limits.js';
import type { VolumeSources } from './precedence.js';
import {
  askedReservations,
  decideReservations,
  diskCapacity,
  type ReservationDecision,
} from './reservations.js';

export interface PolicyOptions {
  floors: Floors;
  /** If any are named, only their volumes are managed. */
  drivers: readonly string[];
  liftTerminating: boolean;
}

export interface VolumePolicy {
  volume: PodVolume;
  decisions: Decision[];
  reservations?: ReservationDecision[];
  capacity?: DiskCapacity;
}

export interface PodPolicy {
  /** The volumes that this sidecar manages, limited or not. */
  volumes: VolumePolicy[];
  problems: AnnotationProblem[];
  /** An annotation of the pod that asks for something, where it has no volume that could take it. */
  unusedKey?: string;
  /** By the UID of the pod and of each claim. */
  lastGood: Map<string, LastGood>;
}

/** Each becomes an Event, and each of a pod's claims can have a dozen. */
const MAX_PROBLEMS = 32;

const TOO_MANY_VOLUMES: AnnotationProblem = {
  reason: 'TooManyVolumes',
  message:
    `the pod mounts more than ${MAX_VOLUMES} PVCs and CSI volumes, so no annotation is read. If any StorageClass has a limit, ` +
    "each of its disks is held to the node's floor; spread the volumes over several pods",
};

export function readClass({ metadata }: StorageClass, earlier: LastGood): IoAnnotations {
  return readAnnotations({ kind: 'StorageClass', ...metadata }, earlier);
}

/** What the annotations ask for each volume of a pod. `lastGoodOf` gives an object's last good values by its UID. */
export function decidePod(
  pod: StoragePod,
  volumes: readonly PodVolume[],
  lastGoodOf: (uid: string) => LastGood,
  { floors, drivers, liftTerminating }: PolicyOptions,
): PodPolicy {
  const names = volumes.map(({ name }) => name);
  const ofPod = readAnnotations(
    { kind: 'pod', volumes: names, ...pod.metadata },
    lastGoodOf(pod.metadata.uid),
  );
  const lastGood = new Map([[pod.metadata.uid, ofPod.lastGood]]);
  const problems: AnnotationProblem[] = [];
  const managed: VolumePolicy[] = [];

  for (const volume of volumes) {
    const sources = { volume: volume.name, objects: { pod: ofPod } };
    if (volume.kind === 'other') {
      // The pod's plain keys do not apply to ConfigMaps and the like. Only a key that names such a volume is reported.
      const named = [...ofPod.settings].filter(([key]) => key.startsWith(`${volume.name}.${KEY_PREFIX}/`));
      const objects = { pod: { ...ofPod, settings: new Map(named) } };
      if (named.length > 0) managed.push(decideVolume(volume, { ...sources, objects }, floors));
    } else if (volume.kind === 'unknown') {
      managed.push({
        volume,
        decisions: decideLimits(sources, floors),
        reservations: askedReservations(sources),
      });
    } else if (volume.allOf) {
      // Its ceilings are not known, and none is below the floor.
      const source = "the node's floor, as the pod has too many volumes";
      managed.push({
        volume,
        decisions: volume.mayBeLimited
          ? IO_KEYS.map((key) => ({ key, value: floorOf(key, floors), source }))
          : [],
      });
      problems.push(TOO_MANY_VOLUMES);
    } else if (drivers.length === 0 || drivers.includes(volume.driver)) {
      const { claim: pvc, storageClass: sc, sizeBytes } = volume;
      const claim = pvc && readAnnotations({ kind: 'PVC', ...pvc.metadata }, lastGoodOf(pvc.metadata.uid));
      const storageClass = sc && readClass(sc, lastGoodOf(sc.metadata.uid));
      if (pvc && claim) lastGood.set(pvc.metadata.uid, claim.lastGood);
      problems.push(...(claim?.problems ?? []), ...(storageClass?.problems ?? []));
      const objects = { pod: ofPod, PVC: claim, StorageClass: storageClass };
      managed.push(decideVolume(volume, { ...sources, objects, sizeBytes }, floors));
    }
  }

  // A pod whose volumes all belong to other drivers gets its Events from another sidecar.
  const hasNoStorage = volumes.every(({ kind }) => kind === 'other');
  if (managed.length > 0 || hasNoStorage) problems.unshift(...ofPod.problems);
  const [asking] = [...ofPod.settings].find(([, { value }]) => typeof value === 'bigint' && value > 0n) ?? [];
  const lifted = liftTerminating && Boolean(pod.metadata.deletionTimestamp);
  return {
    volumes: lifted ? managed.map(lift) : managed,
    problems: [...new Map(problems.map((problem) => [problem.message, problem])).values()].slice(
      0,
      MAX_PROBLEMS,
    ),
    unusedKey: hasNoStorage && managed.length === 0 ? asking : undefined,
    lastGood,
  };
}

function decideVolume(volume: PodVolume, sources: VolumeSources, floors: Floors): VolumePolicy {
  const decisions = decideLimits(sources, floors);
  const reservations = decideReservations(sources, decisions);
  return { volume, decisions, reservations, capacity: reservations.length > 0 ? diskCapacity(sources) : {} };
}

function lift({ decisions, ...rest }: VolumePolicy): VolumePolicy {
  const source = '--lift-terminating, as the pod is being deleted';
  return { ...rest, decisions: decisions.map(({ key }) => ({ key, value: 'unlimited', source })) };
}
