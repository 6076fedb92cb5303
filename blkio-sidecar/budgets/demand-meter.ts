import type { Demand } from './division.js';

/** A cgroup that reaches this part of its throttle counts as saturating it. */
const SATURATION = 0.85;
/** Enough that a steady load stays below saturation. */
const HEADROOM = 1.3;
const AVERAGE_OVER_MS = 1000;
const ACTIVE_FOR_MS = 60_000;

/** Estimates a cgroup's demand from its IO counter, since the kernel does not report how much waits at a throttle. */
export class DemandMeter {
  #last: { count: number; atMs: number } | undefined;
  #lastIoMs = -Infinity;
  #rate: number | undefined;
  #throttle = 0;
  /** What the throttle is still working off. One large request can keep it busy over several samples. */
  #backlog = 0;
  #saturatedSamples = 0;

  /** `count` is the counter now, and `throttle` the rate that was allowed since the last sample. */
  sample(count: number, atMs: number, throttle: number): void {
    const last = this.#last;
    if (last && atMs <= last.atMs) return;
    this.#last = { count, atMs };
    if (!last) return;
    const [done, elapsedMs] = [Math.max(0, count - last.count), atMs - last.atMs];
    const rate = (done * 1000) / elapsedMs;
    const weight = this.#rate === undefined ? 0 : Math.exp(-elapsedMs / AVERAGE_OVER_MS);
    this.#rate = weight * (this.#rate ?? 0) + (1 - weight) * rate;
    this.#throttle = throttle;
    this.#backlog = Math.max(this.#backlog, done) - (SATURATION * throttle * elapsedMs) / 1000;
    this.#saturatedSamples = this.#backlog > 0 ? this.#saturatedSamples + 1 : 0;
    if (done > 0 || this.#backlog > 0) this.#lastIoMs = atMs;
    else if (atMs - this.#lastIoMs >= AVERAGE_OVER_MS) this.#rate = 0;
  }

  /** Whether it did IO, or waited to, between the last two samples. */
  get isBusy(): boolean {
    return this.#lastIoMs === this.#last?.atMs;
  }

  get hasDoneIo(): boolean {
    return (this.#last?.count ?? 0) > 0;
  }

  /** `undefined` until there are two samples. */
  get demand(): Demand | undefined {
    if (this.#rate === undefined || !this.#last) return undefined;
    const active = this.#last.atMs - this.#lastIoMs < ACTIVE_FOR_MS;
    if (this.#saturatedSamples > 1) return { rate: 'unbounded', active };
    // One saturated sample may be a single burst, which should not cost a busy neighbour half of its rate.
    const rate = Math.max(this.#rate * HEADROOM, this.#saturatedSamples * this.#throttle * 2);
    return { rate: BigInt(Math.round(rate)), active };
  }
}
