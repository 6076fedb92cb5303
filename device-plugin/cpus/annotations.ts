import { CPU_KEYS, featureOfKey } from '../../shared/annotation-keys.js';
import { MAX_CPUS } from '../../shared/cgroup/cpuset.js';
import { type Annotations, MAX_UNKNOWN_KEYS, MAX_VALUE_LENGTH } from '../../shared/gpu/annotations.js';
import { excerpt } from '../../shared/service/excerpt.js';

const { cpus: CPUS, numaExclusive: NUMA_EXCLUSIVE } = CPU_KEYS;

/** A pod's CPU annotations, parsed. A value that cannot be read is undefined. */
export interface CpuAnnotations {
  /** The number of CPUs for each GPU container. */
  readonly count: number | undefined;
  readonly numaExclusive: boolean | undefined;
  /** For each annotation that has no effect, why. */
  readonly ignored: readonly string[];
}

/** A misspelt one counts too. */
export function hasCpuAnnotation(annotations: Annotations): boolean {
  return Object.keys(annotations).some((key) => featureOfKey(key) === 'cpus');
}

/** The two values alone. Its cost does not grow with the number of annotations. */
export function parseCpuValues(annotations: Annotations): Omit<CpuAnnotations, 'ignored'> {
  const textOf = (key: string, absent: string): string => {
    const text = annotations[key] ?? absent;
    return text.length > MAX_VALUE_LENGTH ? '' : text.trim();
  };
  const digits = textOf(CPUS, '0');
  const word = textOf(NUMA_EXCLUSIVE, 'false').toLowerCase();
  return {
    count: /^\d+$/.test(digits) && Number(digits) <= MAX_CPUS ? Number(digits) : undefined,
    numaExclusive: word === 'true' || word === 'false' ? word === 'true' : undefined,
  };
}

export function parseCpuAnnotations(annotations: Annotations): CpuAnnotations {
  const ignored = Object.keys(annotations)
    .filter((key) => featureOfKey(key) === 'cpus' && key !== CPUS && key !== NUMA_EXCLUSIVE)
    .slice(0, MAX_UNKNOWN_KEYS)
    .map((key) => `${excerpt(key, 100)} is unknown; the CPU annotations are ${CPUS} and ${NUMA_EXCLUSIVE}`);
  const unreadable = (key: string, fix: string): void =>
    void ignored.push(`cannot read ${key}: ${JSON.stringify(excerpt(annotations[key] ?? '', 100))}; ${fix}`);
  const { count, numaExclusive } = parseCpuValues(annotations);
  if (count === undefined) unreadable(CPUS, 'write a whole number of CPUs, such as "4"');
  if (numaExclusive === undefined) unreadable(NUMA_EXCLUSIVE, 'write "true" or "false"');
  if (numaExclusive && count === 0) ignored.push(`${NUMA_EXCLUSIVE} has no effect without ${CPUS}`);
  return { count, numaExclusive, ignored };
}
