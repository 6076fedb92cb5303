import { setImmediate } from 'node:timers/promises';
import type { IoQueue } from './io-queue.js';

/** The part of a load's time in which its queue fills, and a throttle's short burst is spent. */
const WARM_UP = 0.2;
/** No more is in flight than the disk does in this time, so a slow disk soon finishes it. */
const QUEUE_MS = 500;
const MIN_DEPTH = 2;
const YIELD_MS = 100;

export interface Load {
  queue: Pick<IoQueue, 'fill' | 'reap' | 'inFlight'>;
  nextOffset: () => number;
  ms: number;
  signal: AbortSignal;
  now?: () => number;
}

export interface LoadResult {
  /** Those of the warm-up and the end included. */
  requests: number;
  perSecond: number;
}

/** Keeps a queue full for a time. The rate is taken between two completions, since a throttle lets requests through in bursts. */
export async function runLoad(load: Load): Promise<LoadResult> {
  const { queue, nextOffset, ms, signal, now = () => performance.now() } = load;
  const began = now();
  let from = { elapsed: 0, requests: 0 };
  let [elapsed, requests, yieldedAt] = [0, 0, 0];
  for (;;) {
    const depth = Math.ceil((requests * QUEUE_MS) / Math.max(elapsed, QUEUE_MS));
    queue.fill(Math.max(depth, MIN_DEPTH), nextOffset);
    const ended = queue.reap();
    requests += ended;
    elapsed = now() - began;
    if (ended > 0 && elapsed >= ms) break;
    if (ended > 0 && from.requests === 0 && elapsed >= ms * WARM_UP) from = { elapsed, requests };
    if (elapsed - yieldedAt < YIELD_MS) continue;
    yieldedAt = elapsed;
    await setImmediate();
    signal.throwIfAborted();
  }
  const perSecond = (1000 * (requests - from.requests)) / (elapsed - from.elapsed);
  while (queue.inFlight > 0) requests += queue.reap();
  return { requests, perSecond };
}
