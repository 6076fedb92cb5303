/** kubelet writes every ID into its checkpoint at each admission, and takes at most 4 MiB of them in a message. */
export const MAX_SPARE_IDS = 16_384;
/** kubelet tells the scheduler of a change up to 10 s later, and fails a pod that was sent for IDs that have gone. */
export const LINGER_MS = 30_000;

/** How many device IDs of a resource to list beyond what the GPUs are worth. It rises at once, and falls late. */
export class SpareIds {
  readonly #onFall: () => void;
  #needed = 0;
  /** What was needed within the last `LINGER_MS`, the highest and oldest first. */
  #earlier: { readonly count: number; readonly timer: NodeJS.Timeout }[] = [];

  constructor(onFall: () => void) {
    this.#onFall = onFall;
  }

  /** `unusable` IDs are held by pods that can never run on this node. */
  count(unusable: number): number {
    const needed = Math.min(unusable, MAX_SPARE_IDS);
    if (needed < this.#needed) this.#linger(this.#needed);
    this.#needed = needed;
    return Math.max(needed, this.#earlier[0]?.count ?? 0);
  }

  #linger(count: number): void {
    for (const each of this.#earlier) if (each.count <= count) clearTimeout(each.timer);
    const timer = setTimeout(() => {
      this.#earlier.shift();
      this.#onFall();
    }, LINGER_MS).unref();
    this.#earlier = [...this.#earlier.filter((each) => each.count > count), { count, timer }];
  }
}
