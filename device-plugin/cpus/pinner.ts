import type { CpuSet } from '../../shared/cgroup/cpuset.js';
import type { CheckpointStore } from '../../shared/checkpoint/index.js';
import { podHasEnded } from '../../shared/kube/index.js';
import { coalesce, messageOf } from '../../shared/service/index.js';
import { allocationOf } from '../model/allocation.js';
import { type Claim, claimOf } from './claim.js';
import type { Confinement } from './confiner.js';
import { type CpuState, isAdopted, WHOLE_POD } from './cpu-state.js';
import type { CpuParts } from './cpu-parts.js';
import { readKubeletCpuPolicy } from './kubelet-policy.js';
import type { Machine } from './machine.js';
import { type CpuPlan, planCpus } from './plan.js';
import type { CpuRefusal } from './refusal.js';

export const KUBELET_STATIC: CpuRefusal = {
  reason: 'KubeletStatic',
  message: "kubelet's own CPU manager policy is static, so it may give any CPU to any pod",
};

export interface PinnerOptions extends Pick<CpuParts, 'pods' | 'statuses' | 'devices'> {
  store: CheckpointStore<CpuState>;
  kubeletRoot: string;
  reserved: CpuSet;
  /** As it was at the start. */
  machine: Machine;
  readMachine: () => Promise<Machine>;
  /** The UIDs of pods with a running container. Undefined until the runtime has listed them. */
  runningPods: () => ReadonlySet<string> | undefined;
  /** Called after each pass. */
  onPass: (revoked: CpuPlan['revoked']) => void;
  signal: AbortSignal;
}

/** Decides who has which CPUs, and saves each decision with one write before anything acts on it. */
export class Pinner {
  readonly #options: PinnerOptions;
  machine: Machine;
  /** As of the last pass, by pod UID. */
  claims: ReadonlyMap<string, Claim> = new Map();
  refused: ReadonlyMap<string, CpuRefusal> = new Map();
  /** kubelet may have been restarted with another policy since the agent started. */
  isKubeletStatic = false;
  #failure: string | undefined;

  /** Runs a pass, which reads only local files. It never rejects. */
  readonly reconcile = coalesce(() => this.#pass());

  constructor(options: PinnerOptions) {
    this.#options = options;
    this.machine = options.machine;
  }

  /** As saved. */
  get state(): CpuState {
    return this.#options.store.value;
  }

  get problem(): string | undefined {
    return this.isKubeletStatic ? KUBELET_STATIC.message : this.#failure;
  }

  confinementOf(podUid: string, container: string): Confinement | undefined {
    if (this.isKubeletStatic) return undefined;
    const { state, machine } = this;
    const pin = state.get(podUid, container) ?? state.get(podUid, WHOLE_POD);
    // A GPU container may have had a pin, and must not be left with its memory nodes.
    if (!pin)
      return { cpus: state.defaultCpus, mems: this.hasGpu(podUid, container) ? machine.mems : undefined };
    if (isAdopted(pin)) return { cpus: pin.cpus };
    // Where a node has no memory, the kernel takes from the nearest that has.
    const mems = pin.numaNodes.overlaps(machine.mems) ? pin.numaNodes.within(machine.mems) : machine.mems;
    // On Grace and POWER9 a GPU's own memory is a node without CPUs, and CUDA fails in a cpuset that lacks it.
    return { cpus: pin.cpus, mems: mems.with(machine.cpulessMems) };
  }

  hasGpu(podUid: string, container: string): boolean {
    return allocationOf(this.#options.statuses.get(podUid), container) !== undefined;
  }

  /** Why a pod's GPU containers may not start: one that is due CPUs has none. */
  whyHeld(podUid: string): CpuRefusal | undefined {
    const containers = this.claims.get(podUid)?.containers ?? [];
    const isBare = containers.some(({ name, due }) => due > 0 && !this.state.get(podUid, name));
    return isBare ? this.refused.get(podUid) : undefined;
  }

  async #pass(): Promise<void> {
    const { store, kubeletRoot, reserved, readMachine, onPass, signal } = this.#options;
    if (signal.aborted) return;
    const failures: string[] = [];
    const note = (error: unknown): undefined => void failures.push(messageOf(error));
    const [kubelet, found] = await Promise.all([
      readKubeletCpuPolicy(kubeletRoot).catch(note),
      readMachine().catch(note),
    ]);
    const machine = found ?? this.machine;
    // Its file is absent for a while whenever its policy is changed.
    if (kubelet !== undefined) this.isKubeletStatic = kubelet === 'static';

    const { claims, gone } = this.#observe();
    const before = this.isKubeletStatic ? this.state.clear() : this.state;
    const plan = planCpus({ machine, reserved, claims, gone }, before);
    const refused = new Map(plan.refused);
    let { revoked } = plan;
    try {
      await store.update(() => plan.state);
    } catch (error) {
      note(error);
      revoked = [];
      const spell = (state: CpuState, uid: string): string => JSON.stringify(state.ofPod(uid));
      for (const { uid } of claims.filter(({ uid }) => spell(plan.state, uid) !== spell(before, uid)))
        refused.set(uid, { reason: 'WriteFailed', message: messageOf(error) });
    }
    this.machine = machine;
    this.claims = new Map(claims.map((claim) => [claim.uid, claim]));
    this.refused = refused;
    this.#failure = failures.join('; ') || undefined;
    onPass(revoked);
  }

  #observe(): { claims: Claim[]; gone: Set<string> } {
    const { pods, statuses, devices, runningPods } = this.#options;
    const cached = pods.cached();
    const claims = (this.isKubeletStatic ? [] : statuses.all).flatMap((share) => {
      const pod = cached.get(share.uid);
      if (!pod || podHasEnded(pod) || share.allocations.length === 0) return [];
      return claimOf(pod, share, devices.snapshot.gpus ?? [], this.state.ofPod(share.uid));
    });
    // A force-deleted pod leaves the API while its processes still run. A pod between two runs has none, and lives.
    const busy = runningPods();
    const gone = this.state.pins.filter((pin) => {
      if (busy?.has(pin.podUid) !== false || statuses.get(pin.podUid)) return false;
      const pod = cached.get(pin.podUid);
      return !isAdopted(pin) || (pod ? podHasEnded(pod) : pods.problem === undefined);
    });
    return { claims, gone: new Set(gone.map(({ podUid }) => podUid)) };
  }
}
