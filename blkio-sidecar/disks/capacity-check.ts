import { isDeepStrictEqual } from 'node:util';
import type { DiskLoad } from './admission.js';
import { costOf, type Direction, USABLE } from './cost-model.js';
import type { Rates } from './disk-state.js';

const DIRECTIONS = ['read', 'write'] as const;
const SECTOR_BYTES = 512;

const WINDOW_MS = 5000;
/** A stall or a burst is over sooner. */
const WINDOWS_IN_A_ROW = 3;
/** The finding outlasts the load that showed it. A cloud disk that had only run out of burst credit recovers. */
const REMEMBER_MS = 10 * 60_000;

/** A saturated disk is always busy, and has several requests at once. */
const SATURATED = { busy: 0.9, depth: 4 };
/** While io.cost sets a disk's pace, the disk does `USABLE` of its rates, give or take a window's bursts. */
const PACE_TOLERANCE = 0.03;
/** Requests queue if they take this many times the disk's best latency. A slow link alone does not do that. */
const QUEUEING = { factor: 10, leastMs: 5, mostMs: 50 };
/** Fewer say little about a disk's latency. */
const MIN_OPERATIONS = 20;

interface Counters {
  operations: number;
  bytes: number;
  /** The time from request to completion, added up. */
  waitMs: number;
}

export interface DiskSample extends Record<Direction, Counters> {
  atMs: number;
  busyMs: number;
}

/** From the disk's `stat` in sysfs, which counts a request only once io.cost has let it through. */
export function parseDiskSample(stat: string, atMs: number): DiskSample {
  const fields = stat.split(/\s+/).map(Number);
  const countersAt = (first: number): Counters => ({
    operations: fields[first] ?? 0,
    bytes: (fields[first + 2] ?? 0) * SECTOR_BYTES,
    waitMs: fields[first + 3] ?? 0,
  });
  return { atMs, read: countersAt(0), write: countersAt(4), busyMs: fields[9] ?? 0 };
}

/**
 * Finds out that io.cost hands out more than one disk has to give: the disk does less than `rates` say, or IO that
 * io.cost does not see takes the rest. All IO then waits alike in the disk's own queue.
 */
class CapacityCheck {
  readonly #bestMs: Record<Direction, number> = { read: Infinity, write: Infinity };
  #last: DiskSample;
  /** The part of `rates` that the disk delivered in each of the latest windows, while it was saturated. */
  #saturated: number[] = [];
  #finding: { delivered: number; untilMs: number } | undefined;

  constructor(
    readonly rates: Rates,
    first: DiskSample,
  ) {
    this.#last = first;
    this.#noteLatency(first);
  }

  /** The part of `rates` that the disk delivers, if they are too high. It stays as first found, so that it is said once. */
  get delivered(): number | undefined {
    return this.#finding?.delivered;
  }

  add(sample: DiskSample): void {
    if (sample.atMs - this.#last.atMs < WINDOW_MS) return;
    const window = difference(sample, this.#last);
    this.#last = sample;
    const delivered = this.#deliveredIfSaturated(window);
    this.#noteLatency(window);
    this.#saturated = delivered === undefined ? [] : [...this.#saturated, delivered].slice(-WINDOWS_IN_A_ROW);
    if (this.#saturated.length === WINDOWS_IN_A_ROW) {
      const found = this.delivered ?? Math.max(...this.#saturated);
      this.#finding = { delivered: found, untilMs: sample.atMs + REMEMBER_MS };
    } else if (sample.atMs > (this.#finding?.untilMs ?? Infinity)) this.#finding = undefined;
  }

  #deliveredIfSaturated(window: DiskSample): number | undefined {
    let [costMs, waitMs, unqueuedMs] = [0, 0, 0];
    for (const direction of DIRECTIONS) {
      const { operations, bytes } = window[direction];
      const { factor, leastMs, mostMs } = QUEUEING;
      costMs += 1000 * costOf(this.rates, direction, operations, bytes);
      waitMs += window[direction].waitMs;
      unqueuedMs += operations * Math.min(Math.max(factor * this.#bestMs[direction], leastMs), mostMs);
    }
    const isSaturated =
      window.busyMs >= SATURATED.busy * window.atMs &&
      waitMs >= SATURATED.depth * window.atMs &&
      Math.abs(costMs / window.atMs - USABLE) > PACE_TOLERANCE &&
      waitMs > unqueuedMs + SATURATED.depth * costMs;
    return isSaturated ? costMs / window.atMs : undefined;
  }

  #noteLatency(sample: DiskSample): void {
    for (const direction of DIRECTIONS) {
      const { operations, waitMs } = sample[direction];
      if (operations >= MIN_OPERATIONS && waitMs >= 0)
        this.#bestMs[direction] = Math.min(this.#bestMs[direction], waitMs / operations);
    }
  }
}

/** The kernel prints its times with 32 bits. One that has wrapped is negative here, and its window shows nothing. */
function difference(now: DiskSample, before: DiskSample): DiskSample {
  const of = (direction: Direction): Counters => ({
    operations: now[direction].operations - before[direction].operations,
    bytes: now[direction].bytes - before[direction].bytes,
    waitMs: now[direction].waitMs - before[direction].waitMs,
  });
  return {
    atMs: now.atMs - before.atMs,
    busyMs: now.busyMs - before.busyMs,
    read: of('read'),
    write: of('write'),
  };
}

/** A check for each disk that has reservations. A disk's begins anew when its rates change. */
export class CapacityChecks {
  #checks = new Map<string, CapacityCheck>();

  /** Returns `delivered` for the disks whose rates are too high. */
  update(
    disks: ReadonlyMap<string, DiskLoad>,
    sampleOf: (device: string) => DiskSample,
  ): Map<string, number> {
    const checks = new Map<string, CapacityCheck>();
    const findings = new Map<string, number>();
    for (const [device, { model }] of disks) {
      const [old, sample] = [this.#checks.get(device), sampleOf(device)];
      const check =
        old && isDeepStrictEqual(old.rates, model.rates) ? old : new CapacityCheck(model.rates, sample);
      check.add(sample);
      checks.set(device, check);
      if (check.delivered !== undefined) findings.set(device, check.delivered);
    }
    this.#checks = checks;
    return findings;
  }
}
