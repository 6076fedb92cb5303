import type { Hooks, HookContainer } from '../../shared/hooks/index.js';
import { StartHolds } from '../../shared/hooks/start-holds.js';
import { pause } from '../../shared/service/index.js';
import { unlessAborted } from '../../shared/service/unless-aborted.js';
import type { CpuAllocator } from './allocator.js';
import { parseCpuValues } from './annotations.js';
import { type CpuCondition, cpuCondition } from './condition.js';
import type { CpusetReconciler } from './cpuset-reconciler.js';
import type { CpuDependencies } from './dependencies.js';
import { driftAffecting } from './pod-condition.js';

/** kubelet allows PreStartContainer 30 s. */
const TIMEOUT_MS = 10_000;
const POLL_MS = 20;
/** How long a pod's containers are refused. It outlasts the default grace period of a pod that is giving up its CPUs. */
const HOLD_MS = 60_000;

const POD_UNKNOWN = cpuCondition(
  'PodUnknown',
  'the API server has not shown this pod, which asks for CPUs; check that the agent can reach it',
);
const TOO_SLOW = cpuCondition('WriteFailed', 'the CPU state was not saved in time; check its disk');

interface CpuGateOptions extends Pick<CpuDependencies, 'pods' | 'cri'> {
  allocator: CpuAllocator;
  cpusets: CpusetReconciler;
  hooks: Pick<Hooks, 'problem' | 'refresh' | 'status'>;
  /** Called once for a pod that has waited in vain. */
  onRelease: (podUid: string, message: string) => void;
  signal: AbortSignal;
}

/**
 * Keeps a GPU container from starting without its exclusive CPUs, for a while, if waiting can help. Either of its two
 * entries does that alone: `admit` is for a source of allocations, and `beforeCreating` for the runtime's hook.
 */
export class CpuGate {
  readonly #options: CpuGateOptions;
  readonly #holds = new StartHolds(HOLD_MS);

  constructor(options: CpuGateOptions) {
    this.#options = options;
  }

  /**
   * For a call from kubelet, such as PreStartContainer. That comes with or without NRI and delays only the one pod,
   * so this also waits for other containers to leave the pod's CPUs.
   */
  async admit(podUid: string): Promise<void> {
    const { pods, cri, allocator, cpusets, hooks, signal } = this.#options;
    // A pod that is not known to ask for CPUs is not held.
    const annotations =
      pods.cached().get(podUid)?.metadata.annotations ??
      (await cri.listPods().catch(() => [])).find(({ uid }) => uid === podUid)?.annotations;
    if (!parseCpuValues(annotations ?? {}).count) return;

    const timeout = AbortSignal.timeout(TIMEOUT_MS);
    const waitUntil = async (isDone: () => boolean): Promise<void> => {
      while (!isDone() && !timeout.aborted && !signal.aborted) await pause(POLL_MS, signal);
    };
    // The pod may have got its GPUs from a list that was ahead of the cache.
    await waitUntil(() => pods.problem !== undefined || pods.cached().has(podUid));
    await this.#requirePins(podUid, AbortSignal.timeout(TIMEOUT_MS));
    if (allocator.state.ofPod(podUid).length === 0) return;
    if (hooks.status().transport === 'cri') await unlessAborted(hooks.refresh(), timeout);
    await waitUntil(() => hooks.problem === undefined);
    await unlessAborted(cpusets.check(), timeout);
    await waitUntil(() =>
      driftAffecting(allocator.state.ofPod(podUid), cpusets.drifted).every(
        ({ problem }) => problem !== undefined,
      ),
    );
    signal.throwIfAborted();
  }

  /**
   * For NRI's pre-create, which comes even when kubelet makes no call, as just after its restart.
   * It waits only for local files, until `timeout`.
   */
  async beforeCreating({ pod, name }: HookContainer, timeout: AbortSignal): Promise<void> {
    const { pods, allocator } = this.#options;
    if (!allocator.hasGpu(pod.uid, name) || allocator.state.get(pod.uid, name)) return;
    const annotations = pods.cached().get(pod.uid)?.metadata.annotations ?? pod.annotations;
    if (parseCpuValues(annotations).count) await this.#requirePins(pod.uid, timeout);
  }

  async #requirePins(podUid: string, timeout: AbortSignal): Promise<void> {
    const blocking = await this.#whyBlocked(podUid, timeout);
    // What waiting cannot mend has had its Warning from the status cache.
    if (blocking?.state !== 'pending') {
      this.#holds.clear(podUid);
      return;
    }
    const message = `${blocking.reason}: ${blocking.message}`;
    if (this.#holds.mayRefuse(podUid)) throw new Error(message);
    if (this.#holds.release(podUid))
      this.#options.onRelease(podUid, `it starts on the shared CPUs, and gets its own when it can: ${message}`);
  }

  async #whyBlocked(podUid: string, timeout: AbortSignal): Promise<CpuCondition | undefined> {
    const { allocator } = this.#options;
    await unlessAborted(allocator.reconcile(), timeout);
    if (allocator.isKubeletStatic) return undefined;
    if (allocator.state.ofPod(podUid).length > 0) return allocator.whyBlocked(podUid);
    if (timeout.aborted) return TOO_SLOW;
    return allocator.requests.has(podUid) ? allocator.whyBlocked(podUid) : POD_UNKNOWN;
  }
}
