import type { ContainerClues } from '../shared/cgroup/index.js';
import type { HookContainer, HookController } from '../shared/hooks/index.js';
import type { PodStatus } from './report/blkio-status.js';
import type { KubeletVolumes, MountedVolume } from './targets/kubelet-volumes.js';
import type { PodVolume } from './targets/pod-volumes.js';

/** The runtime is making one of a pod's containers, so kubelet has mounted all of its volumes. */
export interface Launch {
  /** Set once it has a cgroup. */
  container?: ContainerClues;
}

interface StartGateDependencies {
  /** If any are named, only their volumes are managed. */
  drivers: readonly string[];
  kubelet: KubeletVolumes;
  /** A pod's volumes from memory, by kubelet's UID for it; or why the pod is not known. */
  volumesOf: (podUid: string) => PodVolume[] | { missing: string };
  /** Reconciles the pod now, and returns its status if it has any limits. */
  pass: (podUid: string, launch: Launch) => Promise<PodStatus | undefined>;
}

/** The reasons with which a pending limit leaves no IO unlimited. */
const HARMLESS = ['Unused', 'SharerUnknown'];

/** Lets a container with a managed volume run only once its limits are in the kernel. */
export function startGate(deps: StartGateDependencies): HookController {
  return {
    name: 'io-limits',
    lostWithoutNri: "a container's first IO can come before its limit",
    // All that can fail should fail here: kubelet retries a creation, but a failed start may end the pod.
    preCreate: (container) => admit(container, {}, deps),
    preStart: (container) => {
      const { id, pid, cgroupsPath, pod } = container;
      return admit(container, { container: { id, pid, cgroupsPath, podUid: pod.uid } }, deps);
    },
  };
}

async function admit({ pod }: HookContainer, launch: Launch, deps: StartGateDependencies): Promise<void> {
  const { drivers, kubelet } = deps;
  const manages = (driver: string | undefined): boolean =>
    drivers.length === 0 || driver === undefined || drivers.includes(driver);
  const known = deps.volumesOf(pod.uid);
  const volumes = 'missing' in known ? [] : known;
  const isManaged = volumes.some((volume) => volume.kind === 'storage' && manages(volume.driver));
  const unknown = volumes.filter((volume) => volume.kind === 'unknown');
  const missing = 'missing' in known ? known.missing : unknown[0]?.why;

  // Waiting for the API server would block the whole node. kubelet's folder shows whether the pod has a volume to limit.
  if (missing !== undefined) {
    const mounted = (await kubelet.onDevices(pod.uid)).filter(({ driver }) => manages(driver));
    if (
      mounted.some((each) => !volumes.some((volume) => accountsFor(volume, each))) ||
      (isManaged && unknown.some(({ loading }) => loading))
    )
      throw new Error(`the pod's IO limits are not known yet: ${missing}`);
  }
  if (!isManaged) return;

  const harmless = launch.container ? HARMLESS : [...HARMLESS, 'NoCgroup'];
  const unlimited = (await deps.pass(pod.uid, launch))?.volumes.find(
    ({ state, reason, limits, driver }) =>
      state === 'pending' &&
      !harmless.includes(reason) &&
      driver !== null &&
      limits.some(({ wanted }) => wanted !== 'unlimited'),
  );
  if (unlimited) throw new Error(`cannot limit volume "${unlimited.name}" yet: ${unlimited.message}`);
}

/** A tenant names its volumes, and could name an emptyDir after its PV. So only a storage volume can match a mounted one. */
function accountsFor(volume: PodVolume, { folder, driver }: MountedVolume): boolean {
  return volume.kind === 'storage' && volume.folder === folder && (driver ?? volume.driver) === volume.driver;
}
