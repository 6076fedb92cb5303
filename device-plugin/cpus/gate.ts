import type { Hooks, HookContainer } from '../../shared/hooks/index.js';
import { pause } from '../../shared/service/index.js';
import type { CpuAllocator } from './allocator.js';
import { parseCpuAnnotations } from './annotations.js';
import { cpuCondition } from './condition.js';
import type { CpusetReconciler } from './cpuset-reconciler.js';
import type { CpuDependencies } from './dependencies.js';
import { driftAffecting } from './pod-condition.js';

/** kubelet allows PreStartContainer 30 s. */
const TIMEOUT_MS = 10_000;
const POLL_MS = 20;

const POD_UNKNOWN = cpuCondition(
  'PodUnknown',
  'the API server has not shown this pod, which asks for CPUs; check that the agent can reach it',
);

interface CpuGateOptions extends Pick<CpuDependencies, 'pods' | 'cri'> {
  allocator: CpuAllocator;
  cpusets: CpusetReconciler;
  hooks: Pick<Hooks, 'problem' | 'refresh' | 'status'>;
  signal: AbortSignal;
}

/**
 * Keeps a GPU container from starting without its exclusive CPUs. Either of its two entries does that alone:
 * `admit` is for a source of allocations, and `beforeCreating` for the runtime's hook.
 */
export class CpuGate {
  readonly #options: CpuGateOptions;

  constructor(options: CpuGateOptions) {
    this.#options = options;
  }

  /**
   * For a call from kubelet, such as PreStartContainer. That comes with or without NRI and delays only the one pod,
   * so this also waits for other containers to leave the pod's CPUs.
   */
  async admit(podUid: string): Promise<void> {
    const { pods, cri, allocator, cpusets, hooks, signal } = this.#options;
    const annotations =
      pods.cached().get(podUid)?.metadata.annotations ??
      (await cri.listPods()).find(({ uid }) => uid === podUid)?.annotations;
    if (!parseCpuAnnotations(annotations ?? {}).count) return;

    const deadline = performance.now() + TIMEOUT_MS;
    const waitUntil = async (isDone: () => boolean): Promise<void> => {
      while (!isDone() && performance.now() < deadline && !signal.aborted) await pause(POLL_MS, signal);
    };
    // The pod may have got its GPUs from a list that was ahead of the cache.
    await waitUntil(() => pods.problem !== undefined || pods.cached().has(podUid));
    await this.#requirePins(podUid);
    if (hooks.status().transport === 'cri') await hooks.refresh();
    await waitUntil(() => hooks.problem === undefined);
    await cpusets.check();
    await waitUntil(() =>
      driftAffecting(allocator.state.ofPod(podUid), cpusets.drifted).every(
        ({ problem }) => problem !== undefined,
      ),
    );
    signal.throwIfAborted();
  }

  /**
   * For NRI's pre-create, which comes even when kubelet makes no call, as just after its restart.
   * It waits only for local files.
   */
  async beforeCreating({ pod, name }: HookContainer): Promise<void> {
    const { pods, allocator } = this.#options;
    if (!allocator.hasGpu(pod.uid, name) || allocator.state.get(pod.uid, name)) return;
    const annotations = pods.cached().get(pod.uid)?.metadata.annotations ?? pod.annotations;
    if (parseCpuAnnotations(annotations).count) await this.#requirePins(pod.uid);
  }

  async #requirePins(podUid: string): Promise<void> {
    const { allocator } = this.#options;
    await allocator.reconcile();
    if (allocator.isKubeletStatic) return;
    const isUnknown = !allocator.requests.has(podUid) && allocator.state.ofPod(podUid).length === 0;
    const blocking = isUnknown ? POD_UNKNOWN : allocator.whyBlocked(podUid);
    if (blocking) throw new Error(`${blocking.reason}: ${blocking.message}`);
  }
}
