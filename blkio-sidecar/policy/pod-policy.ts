import { KEY_PREFIX } from '../../shared/annotation-keys.js';
import { IO_KEYS } from '../../shared/cgroup/io-throttle.js';
import { meaningOf } from '../model/io-annotations.js';
import type { DiskCapacity } from '../model/reservation.js';
import { type NodeVolume, type PodVolume, unseen } from '../targets/pod-volumes.js';
import type { PolicyLookup } from '../targets/policy-watch.js';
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
import { idOf, readClass, readLookup } from './shared-objects.js';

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
  /** Which of its Namespace and its VolumeAttributesClass has stopped updating, and why. */
  stale?: string;
}

/** What the API server says of a pod, besides the pod itself. */
export interface PodContext {
  volumes: readonly PodVolume[];
  namespace: PolicyLookup;
}

export interface PodPolicy {
  /** The storage volumes that this sidecar manages, limited or not, and the others for which something is set. */
  volumes: VolumePolicy[];
  /** Scratch space and hostPaths for which something is set, but which `--driver` leaves out. */
  unmanaged: NodeVolume[];
  problems: AnnotationProblem[];
  /** An annotation of the pod that asks for something, where it has no volume that could take it. */
  unusedKey?: string;
  /** Each VolumeAttributesClass that a claim names and that cannot be read, and why. */
  unread: string[];
  /** By the UID of the pod and of each claim, and by the `idOf` its Namespace and each VolumeAttributesClass. */
  lastGood: Map<string, LastGood>;
}

/** Each becomes an Event, and each of a pod's claims can have a dozen. */
const MAX_PROBLEMS = 32;

const TOO_MANY_VOLUMES: AnnotationProblem = {
  reason: 'TooManyVolumes',
  message:
    `the pod mounts more than ${MAX_VOLUMES} PVCs and CSI volumes, so no annotation is read. If its Namespace or any StorageClass has a limit, ` +
    "each of its disks is held to the node's floor; spread the volumes over several pods",
};

/** What the annotations ask for each volume of a pod. `lastGoodOf` gives an object's last good values by its UID. */
export function decidePod(
  pod: StoragePod,
  { volumes, namespace }: PodContext,
  lastGoodOf: (uid: string) => LastGood,
  { floors, drivers, liftTerminating }: PolicyOptions,
): PodPolicy {
  const names = pod.volumes.map(({ name }) => name);
  const ofPod = readAnnotations(
    { kind: 'pod', volumes: names, ...pod.metadata },
    lastGoodOf(pod.metadata.uid),
  );
  const lastGood = new Map([[pod.metadata.uid, ofPod.lastGood]]);
  const problems: AnnotationProblem[] = [];
  const managed: VolumePolicy[] = [];
  const unmanaged: NodeVolume[] = [];
  const manages = (driver: string): boolean => drivers.length === 0 || drivers.includes(driver);
  const unread = new Set<string>();
  const read = (kind: Parameters<typeof idOf>[0], lookup: PolicyLookup): IoAnnotations => {
    const id = idOf(kind, lookup.name);
    const reading = readLookup(kind, lookup, lastGoodOf(id));
    lastGood.set(id, reading.lastGood);
    return reading;
  };
  const ofNamespace = read('Namespace', namespace);

  for (const volume of volumes) {
    const sources = { volume: volume.name, objects: { pod: ofPod, Namespace: ofNamespace } };
    if (volume.kind === 'other' || volume.kind === 'node') {
      const policy = isScratchSpace(volume)
        ? {
            volume,
            decisions: decideLimits(sources, floors, 'scratch'),
            stale: staleness(ofNamespace, namespace),
          }
        : decideNamed(volume, ofPod, floors);
      if (!policy || policy.decisions.length + (policy.reservations?.length ?? 0) === 0) continue;
      if (volume.kind === 'other' || manages(volume.driver)) managed.push(policy);
      else unmanaged.push(volume);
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
        decisions:
          volume.mayBeLimited || decideLimits(sources, floors).length > 0
            ? IO_KEYS.map((key) => ({ key, value: floorOf(key, floors), source }))
            : [],
      });
      problems.push(TOO_MANY_VOLUMES);
    } else if (manages(volume.driver)) {
      const { claim: pvc, storageClass: sc, attributesClass: vac, sizeBytes } = volume;
      const claim = pvc && readAnnotations({ kind: 'PVC', ...pvc.metadata }, lastGoodOf(pvc.metadata.uid));
      const storageClass = sc && readClass(sc, lastGoodOf(sc.metadata.uid));
      if (pvc && claim) lastGood.set(pvc.metadata.uid, claim.lastGood);
      const attributes = vac && read('VolumeAttributesClass', vac);
      if (vac?.unread !== undefined) unread.add(`VolumeAttributesClass ${vac.name}: ${vac.unread}`);
      problems.push(...[claim, attributes, storageClass].flatMap((each) => each?.problems ?? []));
      const objects = {
        ...sources.objects,
        PVC: claim,
        VolumeAttributesClass: attributes,
        StorageClass: storageClass,
      };
      managed.push({
        ...decideVolume(volume, { ...sources, objects, sizeBytes }, floors),
        stale: staleness(ofNamespace, namespace) ?? staleness(attributes, vac),
      });
    }
  }

  // A pod whose volumes all belong to other drivers gets its Events from another sidecar.
  const hasNoStorage = volumes.every(({ kind }) => kind === 'other' || kind === 'node');
  if (managed.length > 0 || hasNoStorage) problems.unshift(...ofPod.problems, ...ofNamespace.problems);
  const [asking] =
    [...ofPod.settings].find(
      ([key, { value }]) => typeof value === 'bigint' && value > 0n && isForEachVolume(key),
    ) ?? [];
  const lifted = liftTerminating && Boolean(pod.metadata.deletionTimestamp);
  return {
    volumes: lifted ? managed.map(lift) : managed,
    problems: [...new Map(problems.map((problem) => [problem.message, problem])).values()].slice(
      0,
      MAX_PROBLEMS,
    ),
    unusedKey: hasNoStorage ? asking : undefined,
    unmanaged,
    unread: [...unread].slice(0, MAX_PROBLEMS),
    lastGood,
  };
}

function isScratchSpace(volume: PodVolume): boolean {
  return volume.kind === 'node' && volume.source === 'all';
}

function isForEachVolume(podKey: string): boolean {
  const meaning = meaningOf({ kind: 'pod', volumes: [] }, podKey);
  return meaning !== undefined && meaning.quantity !== 'scratch';
}

/** For a volume to which only the pod's keys that name it apply. */
function decideNamed(volume: PodVolume, ofPod: IoAnnotations, floors: Floors): VolumePolicy | undefined {
  const named = [...ofPod.settings].filter(([key]) => key.startsWith(`${volume.name}.${KEY_PREFIX}/`));
  if (named.length === 0) return undefined;
  return decideVolume(
    volume,
    { volume: volume.name, objects: { pod: { ...ofPod, settings: new Map(named) } } },
    floors,
  );
}

/** An object with no setting of ours makes no limit stale. */
function staleness(reading: IoAnnotations | undefined, lookup: PolicyLookup | undefined): string | undefined {
  return reading?.settings.size ? unseen(reading.label, lookup?.unread ?? lookup?.stale) : undefined;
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
