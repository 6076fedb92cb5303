// In an ES module, a named import would keep the real timer when a test installs a fake clock.
import timers from 'node:timers/promises';

/** A run may have been long only because it waited. */
const MAX_REST_MS = 1000;

/**
 * Lets the requests that wait for one route share a run of it, so that its work does not grow with their number.
 * Each gets a reply from a run that began after it came.
 */
export class SharedReply<T> {
  readonly #run: () => Promise<T>;
  readonly #restFactor: number;
  readonly #waiting = new Set<(reply: T) => void>();
  #isBusy = false;

  /** `run` must not reject. After each run, the next waits `restFactor` times as long as that took. */
  constructor(run: () => Promise<T>, restFactor: number) {
    this.#run = run;
    this.#restFactor = restFactor;
  }

  /** Calls `send` with a reply. The function that it returns withdraws the request. */
  request(send: (reply: T) => void): () => void {
    this.#waiting.add(send);
    if (!this.#isBusy) void this.#serve();
    return () => void this.#waiting.delete(send);
  }

  async #serve(): Promise<void> {
    this.#isBusy = true;
    while (this.#waiting.size > 0) {
      const [batch, began] = [[...this.#waiting], performance.now()];
      const reply = await this.#run();
      for (const send of batch) if (this.#waiting.delete(send)) send(reply);
      const restMs = Math.min(this.#restFactor * (performance.now() - began), MAX_REST_MS);
      if (restMs > 0) await timers.setTimeout(restMs, undefined, { ref: false });
    }
    this.#isBusy = false;
  }
}
