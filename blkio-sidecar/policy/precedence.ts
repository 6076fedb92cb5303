import { carinaKeys, ceilingKey, perGibKey, plainKey, volumeKey } from '../../shared/annotation-keys.js';
import { IO_KEYS, type IoKey, maxIoLimit, MIN_IO_LIMIT } from '../../shared/cgroup/io-throttle.js';
import type { AnnotationProblem, IoAnnotations } from './annotations.js';
import { formatIoValue, type IoValue, PER_GIB_PRECISION } from './io-value.js';

/** No limit on this node goes lower. */
export interface Floors {
  bps: bigint;
  iops: bigint;
}

/** The annotations that apply to one volume. */
interface Sources {
  volume: string;
  pod: IoAnnotations;
  claim?: IoAnnotations;
  storageClass?: IoAnnotations;
  sizeBytes?: bigint;
}

export interface Decision {
  key: IoKey;
  value: IoValue;
  /** The class's ceiling, which all pods on this node share for the volume. */
  ceiling?: bigint;
  /** Which annotation decided, in words. */
  source: string;
  /** A bad annotation that would otherwise have applied. */
  problem?: AnnotationProblem;
}

const GIB = 1024n ** 3n;

/** One decision for each key that any source mentions. */
export function decideLimits(sources: Sources, floors: Floors): Decision[] {
  return IO_KEYS.flatMap((key) => {
    const decision = underCeiling(key, mostSpecific(key, sources), sources.storageClass);
    if (!decision) return [];
    const ceiling = sources.storageClass?.settings.get(ceilingKey(key))?.value;
    const floor = floorOf(key, floors);
    const shared = typeof ceiling === 'bigint' && { ceiling: ceiling > floor ? ceiling : floor };
    return [{ ...aboveFloor(decision, floor), ...shared }];
  });
}

/** The least that is ever written for `key`. */
export function floorOf(key: IoKey, floors: Floors): bigint {
  const floor = key.endsWith('bps') ? floors.bps : floors.iops;
  return floor > MIN_IO_LIMIT ? floor : MIN_IO_LIMIT;
}

function mostSpecific(
  key: IoKey,
  { volume, pod, claim, storageClass, sizeBytes }: Sources,
): Decision | undefined {
  const order: [IoAnnotations | undefined, string][] = [
    [pod, volumeKey(volume, key)],
    [pod, plainKey(key)],
    ...carinaKeys(key).map((annotation): [IoAnnotations, string] => [pod, annotation]),
    [claim, plainKey(key)],
    [storageClass, plainKey(key)],
    [storageClass, perGibKey(key)],
  ];
  let problem: AnnotationProblem | undefined;
  for (const [reading, annotation] of order) {
    const setting = reading?.settings.get(annotation);
    problem ??= setting?.problem;
    if (!reading || setting?.value === undefined) continue;
    const source = `${reading.label} ${annotation}`;
    if (annotation !== perGibKey(key) || setting.value === 'unlimited') {
      return { key, value: setting.value, source, problem };
    }
    if (sizeBytes === undefined) continue;
    const scaled = (setting.value * sizeBytes) / (PER_GIB_PRECISION * GIB);
    return { key, value: scaled < maxIoLimit(key) ? scaled : maxIoLimit(key), source, problem };
  }
  return problem && { key, value: 'unlimited', source: 'no good annotation', problem };
}

function underCeiling(
  key: IoKey,
  asked: Decision | undefined,
  storageClass?: IoAnnotations,
): Decision | undefined {
  const ceiling = storageClass?.settings.get(ceilingKey(key));
  if (!storageClass || !ceiling) return asked;
  const problem = asked?.problem ?? ceiling.problem;
  const value = ceiling.value ?? 'unlimited';
  if (asked && (value === 'unlimited' || (asked.value !== 'unlimited' && asked.value <= value))) {
    return { ...asked, problem };
  }
  return { key, value, source: `${storageClass.label} ${ceilingKey(key)}`, problem };
}

function aboveFloor(decision: Decision, floor: bigint): Decision {
  const { key, value, source } = decision;
  if (value === 'unlimited' || value >= floor) return decision;
  const asked = value === 0n ? '0' : formatIoValue(value, key);
  return { ...decision, value: floor, source: `${source}, raised from ${asked} to the node's floor` };
}
