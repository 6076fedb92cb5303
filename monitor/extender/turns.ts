interface Waiter {
  readonly size: number;
  readonly start: () => void;
}

/**
 * Lets one request be worked on in each round of the event loop, so that others can arrive in between. Callers
 * take turns, and a caller's smallest request goes first.
 */
export class Turns {
  /** By caller, in the order of their turns. */
  readonly #waiting = new Map<string, Set<Waiter>>();
  #scheduled = false;

  /** Resolves at this request's turn, or as soon as `signal` aborts. */
  wait(caller: string, size: number, signal: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const waiters = this.#waiting.get(caller) ?? new Set();
      const start = (): void => {
        if (!waiters.delete(waiter)) return;
        if (waiters.size === 0) this.#waiting.delete(caller);
        resolve();
      };
      const waiter = { size, start };
      this.#waiting.set(caller, waiters.add(waiter));
      signal.addEventListener('abort', start);
      this.#schedule();
    });
  }

  #schedule(): void {
    if (this.#scheduled || this.#waiting.size === 0) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      const [first] = this.#waiting;
      if (!first) return;
      const [caller, waiters] = first;
      this.#waiting.delete(caller);
      this.#waiting.set(caller, waiters);
      [...waiters].reduce((a, b) => (b.size < a.size ? b : a)).start();
      this.#schedule();
    });
  }
}
