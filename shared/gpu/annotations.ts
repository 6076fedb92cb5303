import { featureOfKey, GPU_KEYS } from '../annotation-keys.js';
import { excerpt } from '../service/excerpt.js';
import { hasUuidPrefix, parseUuidPrefix, shortUuid } from './gpu-uuid.js';
import { CORE_PER_GPU } from './resources.js';
import { STRATEGIES, type Strategy } from './placement.js';
import { condition, type Condition } from './condition.js';
import type { Profile } from './profile.js';

const KEYS: readonly string[] = Object.values(GPU_KEYS);

/** Room for the UUIDs of some 400 GPUs. */
export const MAX_VALUE_LENGTH = 16_384;
/** A tenant can write thousands of annotations, and each one that is named becomes part of an Event. */
export const MAX_UNKNOWN_KEYS = 8;

export type Annotations = Readonly<Record<string, string>>;

export interface NamedGpu {
  readonly uuid: string;
  readonly model: string;
  readonly minor: number;
}

/** Whether `strategyOf` or `allowedGpus` may read this annotation under a profile. */
export function isPlacementKey(key: string, { gpuIndexPrefix }: Profile): boolean {
  if (key === GPU_KEYS.uuid || key === GPU_KEYS.model || key === GPU_KEYS.placement) return true;
  return (
    gpuIndexPrefix !== undefined &&
    key.startsWith(gpuIndexPrefix) &&
    /^\d+$/.test(key.slice(gpuIndexPrefix.length))
  );
}

export function strategyOf(annotations: Annotations): Strategy | Condition {
  if (isTooLong(annotations, GPU_KEYS.placement)) return tooLong(annotations, GPU_KEYS.placement);
  const word = annotations[GPU_KEYS.placement]?.trim().toLowerCase() ?? '';
  if (word === '') return 'pack';
  return (
    STRATEGIES.find((each) => each === word) ??
    invalid(annotations, GPU_KEYS.placement, 'write pack or spread')
  );
}

/** How to read one annotation that narrows the choice of GPUs. */
interface GpuSelector {
  readonly key: string;
  readonly fix: string;
  /** Undefined if the value cannot be read. */
  matcher(value: string): ((gpu: NamedGpu) => boolean) | undefined;
  label(gpu: NamedGpu): string;
}

const BY_UUID: GpuSelector = {
  key: GPU_KEYS.uuid,
  fix: 'write UUIDs as `nvidia-smi -L` shows them, with commas between',
  matcher(value) {
    const prefixes = listOf(value, parseUuidPrefix);
    return prefixes && (({ uuid }) => prefixes.some((prefix) => hasUuidPrefix(uuid, prefix)));
  },
  label: ({ uuid }) => shortUuid(uuid),
};

/** Whole words, so that `A10` does not select an A100. */
const BY_MODEL: GpuSelector = {
  key: GPU_KEYS.model,
  fix: 'write the name of one model, or words of it, such as H100',
  matcher(value) {
    const wanted = wordsOf(value);
    if (wanted.length === 0 || value.includes(',')) return undefined;
    return ({ model }) => {
      const words = wordsOf(model);
      return wanted.every((word) => words.includes(word));
    };
  },
  label: ({ model }) => model,
};

const byMinor = (key: string): GpuSelector => ({
  key,
  fix: 'write the N of each /dev/nvidiaN, with commas between',
  matcher(value) {
    const minors = listOf(value, (entry) => (/^\d{1,3}$/.test(entry) ? Number(entry) : undefined));
    return minors && (({ minor }) => minors.includes(minor));
  },
  label: ({ minor }) => String(minor),
});

/**
 * The UUIDs of the GPUs that a pod's annotations leave to a container. `indexKey` is the annotation that
 * lists its GPUs by minor number, if the profile has one.
 */
export function allowedGpus(
  annotations: Annotations,
  gpus: readonly NamedGpu[],
  indexKey?: string,
): string[] | Condition {
  const selectors = [BY_UUID, BY_MODEL];
  if (indexKey !== undefined) selectors.push(byMinor(indexKey));
  let left = gpus;
  for (const selector of selectors) {
    const { key, fix } = selector;
    if (isTooLong(annotations, key)) return tooLong(annotations, key);
    const value = annotations[key]?.trim();
    if (!value) continue;
    const matches = selector.matcher(value);
    if (!matches) return invalid(annotations, key, fix);
    if (!left.some(matches)) {
      const choice = [...new Set(left.map((gpu) => selector.label(gpu)))].join(', ');
      const among = left.length === gpus.length ? 'this node has' : 'its other annotations leave';
      const message = `no GPU matches ${quote(annotations, key)}; ${among} ${choice}. Change it, or send the pod to another node`;
      return condition('NoMatchingGpu', message);
    }
    left = left.filter(matches);
  }
  return left.map(({ uuid }) => uuid);
}

export interface CoreLimit {
  /** The percent that the pod's shares may burst to. */
  readonly coreLimit: number | undefined;
  /** For each annotation that has no effect, why. */
  readonly ignored: readonly string[];
}

/** A bad value keeps `lastGood`, else yields to the profile's next annotation. It never stops a pod. */
export function coreLimitOf(annotations: Annotations, profile: Profile, lastGood?: number): CoreLimit {
  const ignored = Object.keys(annotations)
    .filter((key) => featureOfKey(key) === 'gpu' && !KEYS.includes(key))
    .slice(0, MAX_UNKNOWN_KEYS)
    .map((key) => `${excerpt(key, 100)} is unknown; the GPU annotations are ${KEYS.join(', ')}`);
  for (const { key, clamps } of profile.coreLimitKeys) {
    const value = annotations[key]?.trim();
    if (!value) continue;
    const percent = isTooLong(annotations, key) ? NaN : Number(/^(\d+)(?:\.0+)?\s?%?$/.exec(value)?.[1]);
    const coreLimit = clamps ? Math.min(percent, CORE_PER_GPU) : percent;
    if (coreLimit <= CORE_PER_GPU) return { coreLimit, ignored };
    ignored.push(invalid(annotations, key, 'write a whole number of percent, up to 100').message);
    if (lastGood !== undefined) return { coreLimit: lastGood, ignored };
  }
  return { coreLimit: undefined, ignored };
}

function isTooLong(annotations: Annotations, key: string): boolean {
  return (annotations[key]?.length ?? 0) > MAX_VALUE_LENGTH;
}

function tooLong(annotations: Annotations, key: string): Condition {
  return invalid(annotations, key, `write at most ${MAX_VALUE_LENGTH} characters`);
}

function invalid(annotations: Annotations, key: string, fix: string): Condition {
  return condition('InvalidAnnotation', `cannot read ${quote(annotations, key)}; ${fix}`);
}

function quote(annotations: Annotations, key: string): string {
  return `${key}: ${JSON.stringify(excerpt(annotations[key] ?? '', 100))}`;
}

function listOf<T>(value: string, parse: (entry: string) => T | undefined): T[] | undefined {
  const entries = value.split(/[\s,]+/).filter(Boolean);
  const parsed = entries.map(parse).filter((entry) => entry !== undefined);
  return parsed.length > 0 && parsed.length === entries.length ? parsed : undefined;
}

function wordsOf(name: string): string[] {
  return name.toLowerCase().match(/[a-z\d]+/g) ?? [];
}
