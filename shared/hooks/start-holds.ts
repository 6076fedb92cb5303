/** Longer than kubelet's longest wait between two tries of a container, which is five minutes. */
const FORGET_AFTER_MS = 15 * 60_000;

interface Hold {
  since: number;
  lastTryAt: number;
  isReleased: boolean;
}

/** Bounds the time for which a gate refuses a pod's containers. The time counts from the pod's first refusal. */
export class StartHolds {
  readonly #limitMs: number;
  /** By pod UID. */
  readonly #holds = new Map<string, Hold>();

  constructor(limitMs: number) {
    this.#limitMs = limitMs;
  }

  /** Whether the pod may still be refused. */
  mayRefuse(podUid: string): boolean {
    return performance.now() - this.#holdOf(podUid).since < this.#limitMs;
  }

  /** Notes that a container starts without what its pod asks for. True the first time, when the pod is to be told. */
  release(podUid: string): boolean {
    const hold = this.#holdOf(podUid);
    const isFirst = !hold.isReleased;
    hold.isReleased = true;
    return isFirst;
  }

  /** The pod has what it asks for, so a later failure gets a new wait. */
  clear(podUid: string): void {
    this.#holds.delete(podUid);
  }

  #holdOf(podUid: string): Hold {
    const now = performance.now();
    for (const [uid, { lastTryAt }] of this.#holds) if (now - lastTryAt > FORGET_AFTER_MS) this.clear(uid);
    const hold = { since: now, isReleased: false, ...this.#holds.get(podUid), lastTryAt: now };
    this.#holds.set(podUid, hold);
    return hold;
  }
}
