import { ceilingKey } from '../../shared/annotation-keys.js';
import { IO_KEYS, type IoKey } from '../../shared/cgroup/io-throttle.js';
import type { DiskCapacity } from '../model/reservation.js';
import { nameOf } from '../model/sources.js';
import { formatIoValue } from './io-value.js';
import type { Decision } from './limits.js';
import { lowestCeiling, mostSpecific, type VolumeSources } from './precedence.js';

export interface ReservationDecision {
  key: IoKey;
  asked: bigint;
  /** Which annotation asked, in words. */
  source: string;
  /** What the class and the volume's limit allow of it. It may be 0. */
  value: bigint;
  /** Why `value` is not what was asked. */
  changed?: { reason: 'NotAllowed' | 'OverMaximum' | 'OverLimit'; message: string };
}

/** What a volume's annotations ask to reserve, before its class has had its say. */
export function askedReservations(sources: VolumeSources): ReservationDecision[] {
  return IO_KEYS.flatMap((key) => askedFor(key, sources) ?? []).filter(({ asked }) => asked > 0n);
}

/** One decision for each key that is asked for or given. `limits` are the same volume's. */
export function decideReservations(
  sources: VolumeSources,
  limits: readonly Decision[],
): ReservationDecision[] {
  return IO_KEYS.flatMap((key) => askedFor(key, sources) ?? [])
    .map((asked) => underLimit(allowedByClass(asked, sources), limits))
    .filter(({ asked, value }) => asked + value > 0n);
}

export function diskCapacity(sources: VolumeSources): DiskCapacity {
  const capacity: DiskCapacity = {};
  for (const key of IO_KEYS) {
    const value = mostSpecific('disk', key, sources)?.value;
    if (typeof value === 'bigint') capacity[key] = value;
  }
  return capacity;
}

function askedFor(key: IoKey, sources: VolumeSources): ReservationDecision | undefined {
  const { value, source = '' } = mostSpecific('reserved', key, sources) ?? {};
  return typeof value === 'bigint' ? { key, asked: value, value, source } : undefined;
}

/** A tenant writes the pod and the claim, and chooses the VolumeAttributesClass, so the StorageClass bounds them all. */
function allowedByClass(decision: ReservationDecision, sources: VolumeSources): ReservationDecision {
  const { key, asked } = decision;
  const { StorageClass } = sources.objects;
  const own = askedFor(key, { ...sources, objects: { StorageClass } })?.value ?? 0n;
  const most = lowestCeiling('reserved', key, sources);
  if (asked === own || most?.value === 'unlimited') return decision;
  if (most?.value === undefined) {
    const why = StorageClass
      ? `${StorageClass.label} has no ${ceilingKey(nameOf('reserved', key))}`
      : 'the volume has no StorageClass that could allow it';
    const message = own > 0n ? `${why}, so only its own value counts` : why;
    return { ...decision, value: own, changed: { reason: 'NotAllowed', message } };
  }
  const value = most.value > own ? most.value : own;
  if (asked <= value) return decision;
  const message = `${most.source} is ${formatIoValue(most.value, key)}`;
  return { ...decision, value, changed: { reason: 'OverMaximum', message } };
}

/** What a volume cannot use would only keep others from reserving it. */
function underLimit(decision: ReservationDecision, limits: readonly Decision[]): ReservationDecision {
  const { key, value } = decision;
  const limit = limits.find((each) => each.key === key);
  if (typeof limit?.value !== 'bigint' || value <= limit.value) return decision;
  const message = `the volume's ${key} limit is ${formatIoValue(limit.value, key)} (${limit.source})`;
  return { ...decision, value: limit.value, changed: { reason: 'OverLimit', message } };
}
