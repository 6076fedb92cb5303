import { coreLimitOf } from '../../shared/gpu/annotations.js';
import type { Refusal } from '../../shared/gpu/condition.js';
import type { EventRecorder, KubeEvent } from '../../shared/kube/index.js';
import type { PlacedPod } from './placements-format.js';
import type { Observation } from './plan.js';
import { eventsBetween, type Share } from './condition-events.js';

/** Where each pod stands. A pod is told, by an Event, when that changes. */
export class ShareBook {
  readonly #events: Pick<EventRecorder, 'record'>;
  readonly #listeners: (() => void)[] = [];
  #shares: ReadonlyMap<string, Share>;
  #pods: Observation['pods'] = new Map();

  constructor(saved: readonly (PlacedPod & { coreLimit?: number })[], events: Pick<EventRecorder, 'record'>) {
    this.#events = events;
    const unread = { refusal: undefined, coreLimit: undefined, ignored: [] };
    this.#shares = new Map(saved.map((pod) => [pod.uid, { ...unread, ...pod }]));
  }

  get all(): Share[] {
    return [...this.#shares.values()];
  }

  get(uid: string): Share | undefined {
    return this.#shares.get(uid);
  }

  /** Whether a pod is known to have ended. kubelet's checkpoint may list it still. */
  hasEnded(uid: string): boolean {
    return this.#pods.get(uid) === 'ended';
  }

  /** Sends an Event about a pod, if the API server has shown it. */
  tell(uid: string, event: KubeEvent): void {
    const pod = this.#pods.get(uid);
    if (typeof pod !== 'object') return;
    this.#events.record({ kind: 'Pod', namespace: pod.namespace, name: pod.name, uid: pod.apiUid }, event);
  }

  /** Calls `listener` after each update, whether or not it changed anything. */
  onUpdate(listener: () => void): void {
    this.#listeners.push(listener);
  }

  update(
    placedPods: readonly PlacedPod[],
    refused: ReadonlyMap<string, Refusal>,
    { pods, rules }: Pick<Observation, 'pods' | 'rules'>,
  ): void {
    const placed = new Map(placedPods.map((pod) => [pod.uid, pod]));
    const shares = new Map<string, Share>();
    this.#pods = pods;
    for (const uid of new Set([...placed.keys(), ...refused.keys()])) {
      const found = pods.get(uid);
      const pod = typeof found === 'object' ? found : undefined;
      const before = this.#shares.get(uid);
      const { namespace = '', name = '' } = placed.get(uid) ?? pod ?? {};
      const { coreLimit, ignored = [] } = pod
        ? coreLimitOf(pod.annotations, rules.gpuManager, before?.coreLimit)
        : (before ?? {});
      const containers = placed.get(uid)?.containers ?? [];
      const share = { uid, namespace, name, containers, refusal: refused.get(uid), coreLimit, ignored };
      shares.set(uid, share);
      for (const event of eventsBetween(before, share)) this.tell(uid, event);
    }
    this.#shares = shares;
    for (const listener of this.#listeners) listener();
  }
}
