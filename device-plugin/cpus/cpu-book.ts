import { type KubeEvent, type Pod, podHasEnded } from '../../shared/kube/index.js';
import type { CpuStatus } from '../model/cpu-status.js';
import { gpuRequestsOf } from '../../shared/gpu/pod-requests.js';
import type { CpuParts } from './cpu-parts.js';
import type { Pin } from './cpu-view.js';
import type { CpuPlan } from './plan.js';
import { CPU_REFUSAL_STATES } from './refusal.js';
import { type PodFacts, type Standing, standingOf } from './standing.js';
import { hasCpuAnnotation, wishOf } from './wish.js';

type PodStatus = CpuStatus['pods'][number];

/** What the policy knows as of now. */
export interface PolicyFacts {
  readonly pins: readonly Pin[];
  of(podUid: string): Omit<PodFacts, 'namespace' | 'wish' | 'asksForGpu' | 'pins'>;
}

/** These pass by themselves, or the GPU's own Event explains them. */
const UNTOLD: readonly string[] = ['Applying', 'WaitingForGpu'] satisfies Standing['reason'][];

/** Where each pod stands with its CPUs. A pod is told, by an Event, when that changes. */
export class CpuBook {
  readonly #parts: CpuParts;
  readonly #facts: () => PolicyFacts;
  /** By pod UID, what it was last told. */
  readonly #told: Map<string, string>;
  /** Losses that their pods have not been told of. */
  #revoked: CpuPlan['revoked'] = [];

  constructor(parts: CpuParts, facts: () => PolicyFacts, saved: readonly Pin[] = []) {
    this.#parts = parts;
    this.#facts = facts;
    const gistOf = (uid: string): string =>
      JSON.stringify(statusOfPins(saved.filter(({ podUid }) => podUid === uid)));
    this.#told = new Map(saved.map(({ podUid }) => [podUid, gistOf(podUid)]));
  }

  get pods(): PodStatus[] {
    const { pods, statuses, names } = this.#parts;
    const [cached, facts] = [pods.cached(), this.#facts()];
    const asking = [...cached].filter(
      ([, pod]) => !podHasEnded(pod) && hasCpuAnnotation(pod.metadata.annotations),
    );
    const uids = new Set([...facts.pins.map(({ podUid }) => podUid), ...asking.map(([uid]) => uid)]);
    return [...uids].flatMap((podUid) => {
      const pod = cached.get(podUid);
      const pins = facts.pins.filter((pin) => pin.podUid === podUid);
      const { namespace = '', name = '' } = pod?.metadata ?? statuses.get(podUid) ?? {};
      const standing = standingOf({
        namespace,
        wish: pod && wishOf(pod.metadata.annotations),
        asksForGpu: pod !== undefined && gpuRequestsOf(pod.spec, names).length > 0,
        pins,
        ...facts.of(podUid),
      });
      if (!standing) return [];
      return {
        ...{ namespace, pod: name, podUid, ...standing },
        state: standing.reason === 'Pinned' ? 'applied' : CPU_REFUSAL_STATES[standing.reason],
        pins: statusOfPins(pins),
      };
    });
  }

  /** For the next `announce` that can tell them: at the start, the API server may not have shown their pods. */
  noteRevoked(revoked: CpuPlan['revoked']): void {
    this.#revoked = [...this.#revoked, ...revoked];
  }

  /** Sends an Event to each pod whose standing has changed. */
  announce(): void {
    const { pods } = this;
    const cached = this.#parts.pods.cached();
    for (const { podUid, message } of this.#revoked)
      this.#tell(cached.get(podUid), { type: 'Warning', reason: 'CpusRevoked', message });
    const mayYetShow = this.#parts.pods.problem !== undefined;
    this.#revoked = this.#revoked.filter(({ podUid }) => mayYetShow && !cached.has(podUid));
    for (const { podUid, state, reason, message, pins } of pods) {
      if (UNTOLD.includes(reason) || !cached.has(podUid)) continue;
      // What can be waited out is worded anew as CPUs come and go, and is no news for that.
      const gist = state === 'pending' ? reason : state === 'applied' ? JSON.stringify(pins) : message;
      if (this.#told.get(podUid) !== gist) this.#tell(cached.get(podUid), eventOf(reason, message));
      this.#told.set(podUid, gist);
    }
    const listed = new Set(pods.map(({ podUid }) => podUid));
    for (const uid of this.#told.keys()) if (!listed.has(uid)) this.#told.delete(uid);
  }

  #tell(pod: Pod | undefined, event: KubeEvent): void {
    if (!pod) return;
    const { namespace, name, uid } = pod.metadata;
    this.#parts.events.record({ kind: 'Pod', namespace, name, uid }, event);
  }
}

function statusOfPins(pins: readonly Pin[]): PodStatus['pins'] {
  return pins.map(({ container, cpus, numaNodes, numaExclusive }) => ({
    ...{ container, cpus: String(cpus), count: cpus.size },
    ...{ numaNodes: String(numaNodes), numaExclusive },
  }));
}

function eventOf(reason: string, message: string): KubeEvent {
  if (reason === 'Pinned') return { type: 'Normal', reason: 'CpusPinned', message };
  if (reason === 'InvalidAnnotation') return { type: 'Warning', reason: 'CpuAnnotationIgnored', message };
  return { type: 'Warning', reason: 'CpusNotPinned', message: `${reason}: ${message}` };
}
