const TICK_MS = 100;

/**
 * The last moment at which a socket was known to hold no request. The next request was sent after that, however long
 * this process was then kept from reading it.
 */
export class IdleClock {
  #idleAt = performance.now();
  #isBusy = false;
  // Timers run before sockets are read, and immediates after.
  readonly #ticker = setInterval(() => setImmediate(this.#note, performance.now()), TICK_MS);

  readonly #note = (at: number): void => {
    if (!this.#isBusy) this.#idleAt = Math.max(at, this.#idleAt);
  };

  /** At least the time for which the present request has waited. */
  get waitedMs(): number {
    return performance.now() - this.#idleAt;
  }

  /** Bytes of a request have come. */
  received(): void {
    this.#isBusy = true;
  }

  answered(): void {
    this.#isBusy = false;
    this.#idleAt = performance.now();
  }

  stop(): void {
    clearInterval(this.#ticker);
  }
}
