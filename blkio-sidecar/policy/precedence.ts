import { type IoKey, maxIoLimit } from '../../shared/cgroup/io-throttle.js';
import { annotationOf, CEILINGS, type ObjectKind, type Quantity, SOURCES } from '../model/sources.js';
import type { AnnotationProblem, IoAnnotations } from './annotations.js';
import { type IoValue, PER_GIB_PRECISION } from './io-value.js';

/** The objects that have a say about one volume. */
export interface VolumeSources {
  volume: string;
  objects: Partial<Record<ObjectKind, IoAnnotations>>;
  sizeBytes?: bigint;
}

/** What the sources say about one key. */
export interface Choice {
  /** Absent where only bad values are set. */
  value?: IoValue;
  /** Which annotation decided, in words. */
  source: string;
  on?: ObjectKind;
  /** A bad annotation that would otherwise have applied. */
  problem?: AnnotationProblem;
}

const GIB = 1024n ** 3n;
const NO_SOURCE = 'no good annotation';

/** The first good value in the order of `SOURCES`. `undefined` if no source mentions the key. */
export function mostSpecific(quantity: Quantity, key: IoKey, sources: VolumeSources): Choice | undefined {
  let problem: AnnotationProblem | undefined;
  for (const choice of choices(SOURCES, quantity, key, sources)) {
    problem ??= choice.problem;
    if (choice.value !== undefined) return { ...choice, problem };
  }
  return problem && { source: NO_SOURCE, problem };
}

export function lowestCeiling(quantity: Quantity, key: IoKey, sources: VolumeSources): Choice | undefined {
  let lowest: Choice | undefined;
  for (const choice of choices(CEILINGS, quantity, key, sources)) {
    const problem = lowest?.problem ?? choice.problem;
    lowest = { ...(lowest && !isBelow(choice.value, lowest.value) ? lowest : choice), problem };
  }
  return lowest;
}

/** An absent value is no limit. */
export function isBelow(a: IoValue | undefined, b: IoValue | undefined): boolean {
  return typeof a === 'bigint' && (typeof b !== 'bigint' || a < b);
}

function choices(
  list: typeof SOURCES,
  quantity: Quantity,
  key: IoKey,
  { volume, objects, sizeBytes }: VolumeSources,
): Choice[] {
  const found: Choice[] = [];
  for (const source of list) {
    const object = objects[source.on];
    if (!object?.settings.size || !source.sets.includes(quantity)) continue;
    const annotation = annotationOf(source, quantity, key, volume);
    const setting = object.settings.get(annotation);
    if (!setting) continue;
    const { value, problem, isParameter } = setting;
    found.push({
      value: source.form === 'per GiB' && typeof value === 'bigint' ? scaled(value, key, sizeBytes) : value,
      source: `${object.label} ${isParameter ? 'parameter ' : ''}${annotation}`,
      on: source.on,
      problem,
    });
  }
  return found;
}

function scaled(perGib: bigint, key: IoKey, sizeBytes: bigint | undefined): bigint | undefined {
  if (sizeBytes === undefined) return undefined;
  const value = (perGib * sizeBytes) / (PER_GIB_PRECISION * GIB);
  return value < maxIoLimit(key) ? value : maxIoLimit(key);
}
