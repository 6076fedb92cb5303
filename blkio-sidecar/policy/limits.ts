import { IO_KEYS, type IoKey, MIN_IO_LIMIT } from '../../shared/cgroup/io-throttle.js';
import type { AnnotationProblem } from './annotations.js';
import { formatIoValue, type IoValue } from './io-value.js';
import { isBelow, lowestCeiling, mostSpecific, type VolumeSources } from './precedence.js';

/** No limit on this node goes lower. */
export interface Floors {
  bps: bigint;
  iops: bigint;
}

export interface Decision {
  key: IoKey;
  value: IoValue;
  /** The ceiling, which all pods on this node share for the volume. */
  ceiling?: bigint;
  /** Which annotation decided, in words. */
  source: string;
  /** A bad annotation that would otherwise have applied. */
  problem?: AnnotationProblem;
}

/** One decision for each key that any source mentions. */
export function decideLimits(
  sources: VolumeSources,
  floors: Floors,
  quantity: 'limit' | 'scratch' = 'limit',
): Decision[] {
  return IO_KEYS.flatMap((key) => {
    const asked = mostSpecific(quantity, key, sources);
    const ceiling = lowestCeiling(quantity, key, sources);
    const chosen = isBelow(ceiling?.value, asked?.value) ? ceiling : (asked ?? ceiling);
    if (!chosen) return [];
    const { value = 'unlimited', source } = chosen;
    const floor = floorOf(key, floors);
    const shared = typeof ceiling?.value === 'bigint' && {
      ceiling: ceiling.value > floor ? ceiling.value : floor,
    };
    const problem = asked?.problem ?? ceiling?.problem;
    return [{ ...aboveFloor({ key, value, source, problem }, floor), ...shared }];
  });
}

/** The least that is ever written for `key`. */
export function floorOf(key: IoKey, floors: Floors): bigint {
  const floor = key.endsWith('bps') ? floors.bps : floors.iops;
  return floor > MIN_IO_LIMIT ? floor : MIN_IO_LIMIT;
}

function aboveFloor(decision: Decision, floor: bigint): Decision {
  const { key, value, source } = decision;
  if (value === 'unlimited' || value >= floor) return decision;
  const asked = formatIoValue(value, key);
  return { ...decision, value: floor, source: `${source}, raised from ${asked} to the node's floor` };
}
