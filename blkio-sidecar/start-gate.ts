import { carinaKeys, plainKey } from '../shared/annotation-keys.js';
import { type ContainerClues, IO_KEYS } from '../shared/cgroup/index.js';
import type { RuntimePod } from '../shared/cri/index.js';
import type { HookController } from '../shared/hooks/index.js';
import { StartHolds } from '../shared/hooks/start-holds.js';
import type { EventRecorder } from '../shared/kube/index.js';
import { messageOf } from '../shared/service/index.js';
import { unlessAborted } from '../shared/service/unless-aborted.js';
import type { BlkioCheckpoint } from './checkpoint.js';
import { decidePod, type PolicyOptions } from './policy/pod-policy.js';
import type { PodStatus } from './report/blkio-status.js';
import type { KubeletVolumes, MountedVolume } from './targets/kubelet-volumes.js';
import { type PodVolume, SCRATCH_DRIVER } from './targets/pod-volumes.js';
import type { PolicyLookup } from './targets/policy-watch.js';
import type { StoragePod } from './targets/storage-pod.js';

/** The runtime is making one of a pod's containers, so kubelet has mounted all of its volumes. */
export interface Launch {
  /** Set once it has a cgroup. */
  container?: ContainerClues;
  /** A container of the pod was let through without its limits. */
  isUngated?: true;
}

interface StartGateDependencies {
  policy: PolicyOptions;
  checkpoint: Pick<BlkioCheckpoint, 'pod' | 'lastGood'>;
  events: Pick<EventRecorder, 'record'>;
  kubelet: KubeletVolumes;
  /** From memory, by kubelet's UID for it. */
  podOf: (podUid: string) => StoragePod | undefined;
  /** A pod's volumes from memory, by kubelet's UID for it; or why the pod is not known. */
  volumesOf: (podUid: string) => PodVolume[] | { missing: string };
  namespaceOf: (name: string) => PolicyLookup;
  /** Reconciles the pod now, and returns its status if it has any limits. */
  pass: (podUid: string, launch: Launch) => Promise<PodStatus | undefined>;
}

/** Why a limit that a pod asks for is not in the kernel. */
interface Failure {
  message: string;
  /** Whether waiting can help. */
  isTransient: boolean;
}

/** How long a pod's containers are refused for a transient failure. kubelet tries again every 10 to 15 s. */
const HOLD_MS = 30_000;
/** The reasons with which a pending limit leaves no IO unlimited. */
const HARMLESS = ['Unused', 'SharerUnknown', 'NoContainer'];
/** The reasons that last until the sidecar gets the host mount that it lacks. */
const LASTING = ['MountInvisible', 'DeviceMissing', 'NodeUnreadable'];
/** A key for one volume ends with the plain one. */
const LIMIT_KEYS = IO_KEYS.flatMap((key) => [plainKey(key), ...carinaKeys(key)]);
const SCRATCH_KEYS = IO_KEYS.map((key) => plainKey(`scratch-${key}`));
const TOO_SLOW: Failure = {
  message: "the pod's IO limits were not written in the time that the runtime allows",
  isTransient: true,
};

/**
 * Puts a pod's limits in the kernel before its containers run. A pod that is not known to ask for a limit passes at
 * once, and no pod is refused for long.
 */
export function startGate(deps: StartGateDependencies): HookController {
  const gate = new StartGate(deps);
  return {
    name: 'io-limits',
    lostWithoutNri: "a container's first IO can come before its limit",
    preCreate: ({ pod }, { signal }) => gate.admit(pod, {}, signal),
    preStart: ({ id, pid, cgroupsPath, pod }, { signal }) =>
      gate.admit(pod, { container: { id, pid, cgroupsPath, podUid: pod.uid } }, signal),
  };
}

class StartGate {
  readonly #deps: StartGateDependencies;
  readonly #holds = new StartHolds(HOLD_MS);
  /** The pods with a check under way. The whole node waits for a hook, so none waits behind an earlier hook's check. */
  readonly #checking = new Set<string>();

  constructor(deps: StartGateDependencies) {
    this.#deps = deps;
  }

  async admit(pod: RuntimePod, launch: Launch, signal: AbortSignal): Promise<void> {
    const { uid, namespace, name } = pod;
    if (!this.#asksForLimit(pod)) return;
    const failure = await this.#checkInTime(pod, launch, signal);
    if (!failure) {
      if (launch.container) this.#holds.clear(uid);
      return;
    }
    // Only a creation is refused: kubelet retries that, but a failed start counts as a crash, and may end the pod.
    if (!launch.container && failure.isTransient && this.#holds.mayRefuse(uid))
      throw new Error(failure.message);

    const { events, podOf, pass } = this.#deps;
    if (!this.#holds.release(uid)) return;
    pass(uid, { isUngated: true }).catch(() => undefined);
    const message = `a container starts without its IO limit: ${failure.message}`;
    events.record(
      { kind: 'Pod', namespace, name, uid: podOf(uid)?.metadata.uid ?? uid },
      { type: 'Warning', reason: 'IoLimitPending', message },
    );
  }

  /** From memory. A claim that has not been read counts only if the pod has had a limit before. */
  #asksForLimit(runtimePod: RuntimePod): boolean {
    const { policy, checkpoint, podOf, volumesOf, namespaceOf } = this.#deps;
    const [pod, volumes] = [podOf(runtimePod.uid), volumesOf(runtimePod.uid)];
    const uid = pod?.metadata.uid ?? runtimePod.uid;
    const hadLimit = checkpoint.pod(uid).owned.length > 0;
    if (!pod || 'missing' in volumes) return hadLimit || hasKey(runtimePod, [...LIMIT_KEYS, ...SCRATCH_KEYS]);
    const context = { volumes, namespace: namespaceOf(pod.metadata.namespace) };
    return decidePod(pod, context, (object) => checkpoint.lastGood(object, uid), policy).volumes.some(
      ({ volume, decisions }) =>
        (volume.kind === 'unknown' && hadLimit) ||
        (volume.kind !== 'other' && decisions.some(({ value }) => value !== 'unlimited')),
    );
  }

  async #checkInTime(pod: RuntimePod, launch: Launch, signal: AbortSignal): Promise<Failure | undefined> {
    const podUid = pod.uid;
    if (this.#checking.has(podUid)) return TOO_SLOW;
    this.#checking.add(podUid);
    const check = this.#check(pod, launch)
      .catch((error: unknown): Failure => ({ message: messageOf(error), isTransient: true }))
      .then((failure) => {
        this.#checking.delete(podUid);
        return { failure };
      });
    const outcome = await unlessAborted(check, signal);
    return outcome ? outcome.failure : TOO_SLOW;
  }

  async #check(pod: RuntimePod, launch: Launch): Promise<Failure | undefined> {
    const podUid = pod.uid;
    const { policy, kubelet, volumesOf, pass } = this.#deps;
    const manages = (driver: string | undefined): boolean =>
      policy.drivers.length === 0 || driver === undefined || policy.drivers.includes(driver);
    const known = volumesOf(podUid);
    const volumes = 'missing' in known ? [] : known;
    const isManaged = volumes.some((volume) => volume.kind === 'storage' && manages(volume.driver));
    const unknown = volumes.filter((volume) => volume.kind === 'unknown');
    const missing = 'missing' in known ? known.missing : unknown[0]?.why;
    const status = 'missing' in known ? undefined : await pass(podUid, launch);

    // Waiting for the API server would block the whole node. kubelet's folder shows whether the pod has a volume to limit.
    if (missing !== undefined) {
      const mounted = (await kubelet.onDevices(podUid)).filter(({ driver }) => manages(driver));
      if (
        mounted.some((each) => !volumes.some((volume) => accountsFor(volume, each))) ||
        ('missing' in known && manages(SCRATCH_DRIVER) && hasKey(pod, SCRATCH_KEYS)) ||
        (isManaged && unknown.some(({ loading }) => loading))
      )
        return { message: `the pod's IO limits are not known yet: ${missing}`, isTransient: true };
    }
    return status && failureIn(status, launch);
  }
}

function hasKey({ annotations }: RuntimePod, endings: readonly string[]): boolean {
  return Object.keys(annotations).some((key) => endings.some((ending) => key.endsWith(ending)));
}

/** A limit that is `unsupported` has its own Event, and one that is pending may be in the kernel all the same. */
function failureIn({ volumes }: PodStatus, { container }: Launch): Failure | undefined {
  const harmless = container ? HARMLESS : [...HARMLESS, 'NoCgroup'];
  const failures = volumes
    .filter(
      ({ state, reason, driver }) => state === 'pending' && !harmless.includes(reason) && driver !== null,
    )
    .filter(({ limits }) =>
      limits.some(({ wanted, actual }) => wanted !== 'unlimited' && (actual ?? 'unlimited') === 'unlimited'),
    )
    .map(({ name, reason, message }) => ({
      message: `cannot limit volume "${name}": ${message}`,
      isTransient: !LASTING.includes(reason),
    }));
  return failures.find(({ isTransient }) => isTransient) ?? failures[0];
}

/** A tenant names its volumes, and could name an emptyDir after its PV. So only a storage volume can match a mounted one. */
function accountsFor(volume: PodVolume, { folder, driver }: MountedVolume): boolean {
  return volume.kind === 'storage' && volume.folder === folder && (driver ?? volume.driver) === volume.driver;
}
