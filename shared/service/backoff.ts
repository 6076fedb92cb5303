// In an ES module, a named import would keep the real timer when a test installs a fake clock.
import timers from 'node:timers/promises';

export interface Backoff {
  initialMs: number;
  maxMs: number;
}

/** The wait after `failures` failures in a row. Up to a quarter is taken off, so that nodes fall out of step. */
export function backoffDelay({ initialMs, maxMs }: Backoff, failures: number): number {
  return Math.min(maxMs, initialMs * 2 ** (failures - 1)) * (1 - Math.random() / 4);
}

/** Resolves after `ms`, or as soon as `signal` aborts. It never rejects. */
export function pause(ms: number, signal: AbortSignal): Promise<void> {
  return timers.setTimeout(ms, undefined, { signal }).catch(() => undefined);
}
