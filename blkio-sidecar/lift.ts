import type { Cgroups, IoKey } from '../shared/cgroup/index.js';
import { CheckpointStore } from '../shared/checkpoint/index.js';
import { KubeClient, podLabel } from '../shared/kube/index.js';
import { type LayoutOptions, NodeLayout } from '../shared/node/layout.js';
import { codeOf, ignoring, type Logger, messageOf } from '../shared/service/index.js';
import type { LiftResult } from '../shared/service/lift-result.js';
import { BLKIO_CHECKPOINT_FORMAT, type CheckpointData } from './checkpoint.js';
import { liftReservations } from './disks/disk-lift.js';
import { liftPod, type PodLiftDependencies } from './pod-lift.js';
import { instancesIn, statePath } from './state-files.js';
import { findThrottles, type FoundThrottle } from './targets/found-throttles.js';
import { KubeletVolumes } from './targets/kubelet-volumes.js';
import { NodeFolders } from './targets/node-folders.js';
import { PodCgroups } from './targets/pod-cgroups.js';
import { ATTRIBUTES_CLASSES, listPolicyObjects, NAMESPACES } from './targets/policy-watch.js';
import { type StorageClass, storageClassSchema } from './targets/storage-objects.js';
import { type StoragePod, storagePodSchema } from './targets/storage-pod.js';

interface IoLiftOptions extends LayoutOptions {
  nodeName: string;
  kubeconfig?: string;
  stateDir: string;
  log: Logger;
  sysRoot?: string;
}

/** What the state files that could be opened say. */
interface Records {
  states: CheckpointData[];
  /** No sidecar is running, so a limit that no file records is nobody's to keep. */
  allStopped: boolean;
  /** A sidecar's state is missing, so any throttle may be ours. */
  isLost: boolean;
}

/**
 * Lifts the limits that a sidecar with state in `stateDir` owns, and those that annotations ask for, whose record may
 * have been lost. It fails on any other throttle that may be ours. It also puts back the disks that have reservations.
 */
export async function liftIoLimits(options: IoLiftOptions): Promise<LiftResult> {
  const result: LiftResult = { lifted: [], failures: [] };
  const instances = await instancesIn(options.stateDir);
  const stores: CheckpointStore<CheckpointData>[] = [];
  let allStopped = true;
  for (const { instance } of instances) {
    const path = statePath(options.stateDir, instance);
    try {
      stores.push(await CheckpointStore.open(path, BLKIO_CHECKPOINT_FORMAT));
    } catch (error) {
      const isLocked = codeOf(error) === 'locked';
      allStopped &&= !isLocked;
      result.failures.push(isLocked ? `a sidecar still holds ${path}: stop it first` : messageOf(error));
    }
  }
  const layout = new NodeLayout(options);
  try {
    const states = stores.map(({ value }) => value);
    const isLost = instances.length === 0 || states.some(({ inherited }) => inherited === null);
    const done = await liftPods({ states, allStopped, isLost }, layout, options, result);
    for (const store of stores) {
      // Last good values stay. A sidecar that starts again must record its Events again.
      await store.update((state) => ({
        ...state,
        pods: state.pods.map((entry) =>
          done.has(entry.uid) ? { ...entry, owned: [], announced: [] } : entry,
        ),
      }));
    }
  } catch (error) {
    result.failures.push(messageOf(error));
  }
  try {
    // Sidecars share disks, and one that runs would set them up again.
    if (allStopped && process.platform === 'linux')
      await liftReservations(await layout.cgroups(), options.stateDir, result);
  } catch (error) {
    result.failures.push(messageOf(error));
  } finally {
    layout.close();
    for (const store of stores) await store.close();
  }
  return result;
}

/** Returns the UIDs of the pods that have none of our limits left. */
async function liftPods(
  records: Records,
  layout: NodeLayout,
  options: IoLiftOptions,
  result: LiftResult,
): Promise<Set<string>> {
  const { nodeName, procRoot = '/proc', sysRoot = '/sys' } = options;
  const owners = records.states.flatMap(({ pods }) => pods).filter(({ owned }) => owned.length > 0);
  const done = new Set<string>();
  if (owners.length === 0 && process.platform !== 'linux') return done;
  const cgroups = await layout.cgroups();
  const kubelet = new KubeletVolumes((await layout.kubeletRoot()).value, procRoot);
  const throttles = records.allStopped ? await throttlesOfPods(cgroups, kubelet) : [];
  if (owners.length + throttles.length === 0) return done;

  const client = new KubeClient({ kubeconfig: options.kubeconfig });
  const podCgroups = new PodCgroups(cgroups, layout.cri, options.log, () => undefined);
  const folders = new NodeFolders(layout.cri, procRoot);
  try {
    const pods = await listPods(client, nodeName);
    const deps: PodLiftDependencies = {
      ...{ client, fs: cgroups.fs, podCgroups, devices: { kubelet, folders, sysRoot } },
      classes: records.allStopped ? await listClasses(client) : undefined,
      namespaceOf: await listPolicyObjects(client, NAMESPACES),
      attributesClassOf: await listPolicyObjects(client, ATTRIBUTES_CLASSES),
      wasManaged: (driver) => wasManaged(records, driver),
      isInherited: (cgroup, key) => isInherited(records, cgroup, key),
    };
    for (const pod of pods) {
      const { uid } = pod.metadata;
      const owned = owners.flatMap((entry) => (entry.uid === uid ? entry.owned : []));
      if (owned.length === 0 && !throttles.some(({ owner }) => isOwnerIn(pod, owner))) continue;
      try {
        await liftPod(pod, owned, deps, (limit) => result.lifted.push(`${podLabel(pod)}: ${limit}`));
        done.add(uid);
      } catch (error) {
        result.failures.push(`${podLabel(pod)}: ${messageOf(error)}`);
      }
    }

    const suspects = throttles.filter(
      ({ owner, cgroup, keys }) =>
        !isContainerId(owner) && keys.some((key) => isInherited(records, cgroup, key)),
    );
    for (const uid of new Set([...owners.map((entry) => entry.uid), ...suspects.map(({ owner }) => owner)])) {
      if (pods.some((pod) => pod.metadata.uid === uid || pod.kubeletUid === uid)) continue;
      if (await cgroups.ofPod(uid, 'io').catch(ignoring('not-found'))) {
        const why = `it has a cgroup, but the API server does not show it on node "${nodeName}"; check --node-name`;
        result.failures.push(`pod ${uid}: ${why}`);
      } else done.add(uid);
    }
    return done;
  } finally {
    kubelet.close();
    folders.close();
    podCgroups.close();
    client.close();
  }
}

/** Another cluster may run inside a container of this node, and its pods are not in kubelet's folder. */
async function throttlesOfPods(cgroups: Cgroups, kubelet: KubeletVolumes): Promise<FoundThrottle[]> {
  const uids = await kubelet.podUids().catch(() => undefined);
  return (await findThrottles(cgroups)).filter(
    ({ owner }) => !uids || (isContainerId(owner) ? uids.length > 0 : uids.includes(owner)),
  );
}

function isContainerId(owner: string): boolean {
  return owner.length === 64;
}

function isOwnerIn({ kubeletUid, status }: StoragePod, owner: string): boolean {
  const containers = [
    status.containerStatuses,
    status.initContainerStatuses,
    status.ephemeralContainerStatuses,
  ];
  return owner === kubeletUid || containers.flat().some(({ containerID }) => containerID?.endsWith(owner));
}

function wasManaged({ states, isLost }: Records, driver: string): boolean | undefined {
  if (states.some(({ drivers }) => drivers?.length === 0 || drivers?.includes(driver))) return true;
  return isLost ? undefined : false;
}

function isInherited({ states, isLost }: Records, cgroup: string, key: IoKey): boolean {
  return (
    isLost ||
    states.some(({ inherited }) =>
      inherited?.some((each) => each.cgroup === cgroup && each.keys.includes(key)),
    )
  );
}

async function listPods(client: KubeClient, nodeName: string): Promise<StoragePod[]> {
  const pods: StoragePod[] = [];
  await client.list('/api/v1/pods', { query: { fieldSelector: `spec.nodeName=${nodeName}` } }, (item) =>
    pods.push(storagePodSchema.parse(item)),
  );
  return pods;
}

async function listClasses(client: KubeClient): Promise<StorageClass[]> {
  const classes: StorageClass[] = [];
  await client.list('/apis/storage.k8s.io/v1/storageclasses', {}, (item) =>
    classes.push(storageClassSchema.parse(item)),
  );
  return classes;
}
