/** kubelet writes every ID into its checkpoint at each admission, and takes at most 4 MiB of them in a message. */
export const MAX_SPARE_IDS = 16_384;
/** kubelet tells the scheduler of a change up to 10 s later, and fails a pod that was sent for IDs that have gone. */
export const LINGER_MS = 30_000;

/** How many device IDs of a resource to list beyond what the GPUs are worth. It rises at once, and falls late. */
export class SpareIds {
  readonly #onFall: () => void;
  #listed = 0;
  #needed = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(onFall: () => void) {
    this.#onFall = onFall;
  }

  /** `unusable` IDs are held by pods that can never run on this node. */
  count(unusable: number): number {
    const needed = Math.min(unusable, MAX_SPARE_IDS);
    if (needed === this.#needed) return this.#listed;
    this.#needed = needed;
    this.#listed = Math.max(this.#listed, needed);
    clearTimeout(this.#timer);
    if (needed < this.#listed)
      this.#timer = setTimeout(() => {
        this.#listed = needed;
        this.#onFall();
      }, LINGER_MS).unref();
    return this.#listed;
  }
}
