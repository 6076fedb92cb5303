import { type Backoff, backoffDelay } from '../service/backoff.js';

export interface WorkQueueOptions<K> {
  /** Throwing, or returning `retry`, runs the key again after a back-off. */
  work: (key: K) => Promise<'retry' | 'done'>;
  onError: (key: K, error: unknown) => void;
  /** How many keys may run at once. Default 1. */
  concurrency?: number;
  backoff?: Backoff;
  /** Called after each run. The key does not run again for this long, however often it is added. */
  restMs?: (key: K) => number;
}

/** Runs work by key. One key never runs twice at once, and any number of `add`s while it waits make one run. */
export class WorkQueue<K> {
  readonly #options: WorkQueueOptions<K>;
  readonly #waiting = new Set<K>();
  readonly #running = new Map<K, Promise<void>>();
  readonly #retries = new Map<K, { failures: number; timer: NodeJS.Timeout }>();
  readonly #resting = new Map<K, NodeJS.Timeout>();
  readonly #urgent = new Set<K>();
  #stopped = false;

  constructor(options: WorkQueueOptions<K>) {
    this.#options = options;
  }

  /** Cuts the key's back-off short. If the key is running, it runs once more afterwards. */
  add(key: K): void {
    if (this.#stopped) return;
    clearTimeout(this.#retries.get(key)?.timer);
    this.#waiting.add(key);
    this.#startWhatFits();
  }

  /** As `add`, but the key waits neither for other keys nor for the end of its rest. */
  addUrgent(key: K): void {
    if (this.#stopped) return;
    this.#urgent.add(key);
    this.add(key);
  }

  /** Resolves when nothing runs or waits to. Keys that are backing off or resting do not count. */
  async idle(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running.values());
  }

  /** Drops what waits, and resolves when what runs has finished. */
  async stop(): Promise<void> {
    this.#stopped = true;
    this.#waiting.clear();
    this.#urgent.clear();
    for (const timer of this.#resting.values()) clearTimeout(timer);
    for (const { timer } of this.#retries.values()) clearTimeout(timer);
    await this.idle();
  }

  #startWhatFits(): void {
    for (const key of this.#urgent) if (!this.#running.has(key)) this.#start(key);
    for (const key of this.#waiting) {
      if (this.#running.size >= (this.#options.concurrency ?? 1)) return;
      if (!this.#running.has(key) && !this.#resting.has(key)) this.#start(key);
    }
  }

  #start(key: K): void {
    clearTimeout(this.#resting.get(key));
    this.#resting.delete(key);
    this.#urgent.delete(key);
    this.#waiting.delete(key);
    this.#running.set(key, this.#run(key));
  }

  #rest(key: K): void {
    const restMs = this.#options.restMs?.(key) ?? 0;
    if (restMs <= 0 || this.#stopped) return;
    const wake = (): void => {
      this.#resting.delete(key);
      this.#startWhatFits();
    };
    this.#resting.set(key, setTimeout(wake, restMs));
  }

  async #run(key: K): Promise<void> {
    const { work, onError, backoff = { initialMs: 100, maxMs: 30_000 } } = this.#options;
    // Work begins on a later tick, when the key is already marked as running.
    const outcome = await Promise.resolve(key)
      .then(work)
      .catch((error: unknown) => {
        onError(key, error);
        return 'retry';
      });
    this.#running.delete(key);
    this.#rest(key);
    const failures = (this.#retries.get(key)?.failures ?? 0) + 1;
    this.#retries.delete(key);
    if (outcome === 'retry' && !this.#stopped) {
      const timer = setTimeout(() => this.add(key), backoffDelay(backoff, failures));
      if (this.#waiting.has(key)) clearTimeout(timer);
      this.#retries.set(key, { failures, timer });
    }
    this.#startWhatFits();
  }
}
