import { IO_KEYS, type IoKey } from '../../shared/cgroup/index.js';
import type { DiskCapacity } from '../model/reservation.js';
import type { Rates, Reservation } from './disk-state.js';

/** The part of a disk's capacity that the kernel hands out. The rest keeps the disk's own queue short. */
export const USABLE = 0.95;
/** The most that a disk's reservations may add up to. The rest is for the node's services and the other pods. */
export const RESERVABLE = 0.8;

/** The size of the operations that the kernel takes an IOPS figure to mean. */
const PAGE_BYTES = 4096;

export type Direction = 'read' | 'write';

const OPPOSITE: Record<IoKey, IoKey> = {
  'read-bps': 'write-bps',
  'write-bps': 'read-bps',
  'read-iops': 'write-iops',
  'write-iops': 'read-iops',
};

export interface CostModel {
  /** What the kernel is told. A rate that is absent costs nothing. */
  rates: Rates;
  /** The keys that a class or the flag gives. */
  given: IoKey[];
  /** The keys for which classes give different values. */
  disputed: IoKey[];
}

/** No disk comes near the cap, and the kernel would not read a number with an exponent. */
export function toRate(value: bigint): number {
  return Math.min(Number(value), Number.MAX_SAFE_INTEGER);
}

export function toRates(capacity: DiskCapacity): Rates {
  const rates: Rates = {};
  for (const key of IO_KEYS) if (capacity[key] !== undefined) rates[key] = toRate(capacity[key]);
  return rates;
}

export function directionOf(key: IoKey): Direction {
  return key.startsWith('read') ? 'read' : 'write';
}

/**
 * The model of the disk that `reservations` lie on. A class comes before the flag, and the lowest value wins, because
 * one that is too high defeats every reservation. A direction that is not given would be free for neighbours to flood,
 * so it takes the other's value.
 */
export function costModelOf(reservations: readonly Reservation[]): CostModel {
  const known: Rates = {};
  const disputed: IoKey[] = [];
  for (const key of IO_KEYS) {
    const ofClasses = new Set(reservations.flatMap(({ classCapacity }) => classCapacity[key] ?? []));
    const ofFlags = reservations.flatMap(({ flagCapacity }) => flagCapacity[key] ?? []);
    const values = ofClasses.size > 0 ? [...ofClasses] : ofFlags;
    if (values.length > 0) known[key] = Math.min(...values);
    if (ofClasses.size > 1) disputed.push(key);
  }
  const rates: Rates = {};
  for (const key of IO_KEYS) {
    const rate = known[key] ?? known[OPPOSITE[key]];
    if (rate !== undefined) rates[key] = rate;
  }
  return { rates, given: IO_KEYS.filter((key) => key in known), disputed };
}

/** The seconds of the disk's time that the kernel's linear model charges for this IO. */
export function costOf(rates: Rates, direction: Direction, operations: number, bytes: number): number {
  const perByte = 1 / (rates[`${direction}-bps`] ?? Infinity);
  const perOperation = Math.max(1 / (rates[`${direction}-iops`] ?? Infinity) - PAGE_BYTES * perByte, 0);
  return operations * perOperation + bytes * perByte;
}

/** The part of the disk that a rate takes. As in a disk's own figures, IOPS are small operations and bytes large ones. */
export function fractionOf(rates: Rates, key: IoKey, value: number): number {
  return key.endsWith('iops')
    ? costOf(rates, directionOf(key), value, value * PAGE_BYTES)
    : costOf(rates, directionOf(key), 0, value);
}
