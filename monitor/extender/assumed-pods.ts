interface AssumedPod {
  /** The nodes that passed its filter. */
  readonly nodes: ReadonlySet<string>;
  readonly forgotten: Promise<void>;
  readonly forget: () => void;
}

/**
 * Pods that have passed the filter, and whose node is not yet known. The scheduler filters the next pod while
 * it still binds the last, and (as of 1.34) it overrules an ignorable extender that refuses to bind.
 * So the filter itself must be right, and waits until the previous pod's node is known.
 */
export class AssumedPods {
  readonly #timeoutMs: number;
  /** By UID. */
  readonly #pods = new Map<string, AssumedPod>();

  /** A pod is forgotten after `timeoutMs`, since another scheduler plugin may have rejected it. */
  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
  }

  /** Assumes that the pod is about to be bound to one of `nodes`. */
  assume(uid: string, nodes: readonly string[]): void {
    this.forget(uid);
    if (nodes.length === 0) return;
    let resolve: () => void;
    const forgotten = new Promise<void>((done) => (resolve = done));
    const timer = setTimeout(() => this.forget(uid), this.#timeoutMs).unref();
    const forget = (): void => {
      clearTimeout(timer);
      resolve();
    };
    this.#pods.set(uid, { nodes: new Set(nodes), forgotten, forget });
  }

  /** Call when the pod's node is known, or the pod is deleted. */
  forget(uid: string): void {
    this.#pods.get(uid)?.forget();
    this.#pods.delete(uid);
  }

  /** Resolves when the other pods that are now assumed on any of `nodes` have been forgotten. */
  async waitForOthers(uid: string, nodes: readonly string[]): Promise<void> {
    const others = [...this.#pods].filter(
      ([other, pod]) => other !== uid && nodes.some((node) => pod.nodes.has(node)),
    );
    await Promise.all(others.map(([, { forgotten }]) => forgotten));
  }
}
