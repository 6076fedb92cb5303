/** For each caller. A scheduler filters one pod at a time, and binds each within milliseconds. */
export const MAX_ASSUMED_PODS = 64;
export const MAX_WAITING_FILTERS = 4;

interface AssumedPod {
  /** The nodes that passed its filter. */
  readonly nodes: ReadonlySet<string>;
  readonly timer: NodeJS.Timeout;
}

interface WaitingFilter {
  /** The UIDs of the pods that it still waits for. */
  readonly others: Set<string>;
  readonly resume: () => void;
}

interface Scheduler {
  /** By UID, the oldest first. */
  readonly pods: Map<string, AssumedPod>;
  readonly filters: Set<WaitingFilter>;
}

/**
 * Pods that have passed the filter, and whose node is not yet known. The scheduler filters the next pod while
 * it still binds the last, and (as of 1.34) it overrules an ignorable extender that refuses to bind.
 * So the filter itself must be right, and waits until the previous pod's node is known.
 *
 * Anybody may call the filter with a pod that is never bound, so a caller waits only for its own pods.
 */
export class AssumedPods {
  readonly #timeoutMs: number;
  /** By the caller's address. */
  readonly #schedulers = new Map<string, Scheduler>();

  /** A pod is forgotten after `timeoutMs`, since another scheduler plugin may have rejected it. */
  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
  }

  /** Assumes that the pod is about to be bound to one of `nodes`. */
  assume(caller: string, uid: string, nodes: readonly string[]): void {
    this.#forget(caller, uid);
    if (nodes.length === 0) return;
    const scheduler = this.#schedulers.get(caller) ?? {
      pods: new Map<string, AssumedPod>(),
      filters: new Set(),
    };
    this.#schedulers.set(caller, scheduler);
    const timer = setTimeout(() => this.#forget(caller, uid), this.#timeoutMs).unref();
    scheduler.pods.set(uid, { nodes: new Set(nodes), timer });
    const [oldest = uid] = scheduler.pods.keys();
    if (scheduler.pods.size > MAX_ASSUMED_PODS) this.#forget(caller, oldest);
  }

  /** Call when the pod's node is known, or the pod is deleted. */
  forget(uid: string): void {
    for (const caller of this.#schedulers.keys()) this.#forget(caller, uid);
  }

  /** Resolves when the caller's other pods that are now assumed on any of `nodes` are forgotten, or `signal` aborts. */
  async waitForOthers(
    caller: string,
    uid: string,
    nodes: readonly string[],
    signal: AbortSignal,
  ): Promise<void> {
    const scheduler = this.#schedulers.get(caller);
    if (!scheduler || scheduler.filters.size >= MAX_WAITING_FILTERS) return;
    const others = [...scheduler.pods].filter(
      ([other, pod]) => other !== uid && nodes.some((node) => pod.nodes.has(node)),
    );
    if (others.length === 0) return;
    await new Promise<void>((resolve) => {
      const resume = (): void => {
        scheduler.filters.delete(filter);
        resolve();
      };
      const filter = { others: new Set(others.map(([other]) => other)), resume };
      scheduler.filters.add(filter);
      signal.addEventListener('abort', resume);
    });
  }

  #forget(caller: string, uid: string): void {
    const scheduler = this.#schedulers.get(caller);
    clearTimeout(scheduler?.pods.get(uid)?.timer);
    if (!scheduler?.pods.delete(uid)) return;
    for (const { others, resume } of scheduler.filters) if (others.delete(uid) && others.size === 0) resume();
    if (scheduler.pods.size === 0) this.#schedulers.delete(caller);
  }
}
