import timers from 'node:timers/promises';
import { KubeApiError } from './api-error.js';

/** A request waits for so long itself. A longer wait is its caller's, whose reason to ask may have passed by then. */
const MAX_WAIT_MS = 5000;
const MAX_ATTEMPTS = 6;

interface HeldRequest {
  method: string;
  path: string;
  timeoutMs: number;
  signal: AbortSignal | undefined;
}

/** Sends nothing to a path whose Retry-After is running, however often its callers try. */
export class RetryAfter {
  readonly #held = new Map<string, { until: number; refusal: KubeApiError }>();

  /** Calls `send` when the path is free, and again after a short Retry-After. A long one throws the server's refusal. */
  async attempt<T>({ method, path, timeoutMs, signal }: HeldRequest, send: () => Promise<T>): Promise<T> {
    const deadline = performance.now() + Math.min(timeoutMs, MAX_WAIT_MS);
    for (let attempts = 1; ; attempts++) {
      await this.#wait(path, deadline, signal);
      try {
        return await send();
      } catch (error) {
        if (!(error instanceof KubeApiError) || error.retryAfterMs === 0) throw error;
        this.#hold(path, error);
        // After a 5xx, a write may have been made all the same.
        if (attempts === MAX_ATTEMPTS || (method !== 'GET' && error.status !== 429)) throw error;
      }
    }
  }

  async #wait(path: string, deadline: number, signal: AbortSignal | undefined): Promise<void> {
    for (let held = this.#held.get(path); held; held = this.#held.get(path)) {
      const leftMs = Math.ceil(held.until - performance.now());
      if (leftMs <= 0) return;
      if (held.until > deadline) throw new KubeApiError(held.refusal.status, held.refusal.message, leftMs);
      await timers.setTimeout(leftMs, undefined, { signal });
    }
  }

  #hold(path: string, refusal: KubeApiError): void {
    const now = performance.now();
    for (const [each, { until }] of this.#held) if (until <= now) this.#held.delete(each);
    const until = Math.max(now + refusal.retryAfterMs, this.#held.get(path)?.until ?? 0);
    this.#held.set(path, { until, refusal });
  }
}
