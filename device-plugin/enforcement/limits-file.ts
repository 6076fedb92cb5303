/** What the stand-in holds a container to. `native/limits-file.c` reads it. */
export interface Limits {
  readonly memoryBytes: number;
  /** What a CUDA context is taken to cost. */
  readonly contextBytes: number;
  /** What NVML sees beyond the container's usage file, valid while that file is of that generation. */
  readonly unseenBytes: number;
  readonly unseenGeneration: bigint;
  /** Percent of the GPU's time: the floor under contention, and the ceiling. */
  readonly core: number;
  readonly coreLimit: number;
  /** The container's name among its neighbours. */
  readonly page: string;
}

export type Unseen = Pick<Limits, 'unseenBytes' | 'unseenGeneration'>;

export const NOTHING_UNSEEN: Unseen = { unseenBytes: 0, unseenGeneration: 0n };

export function formatLimits(limits: Limits): string {
  const values = {
    'memory-bytes': limits.memoryBytes,
    'context-bytes': limits.contextBytes,
    'unseen-bytes': limits.unseenBytes,
    'unseen-generation': limits.unseenGeneration,
    core: limits.core,
    'core-limit': limits.coreLimit,
    page: limits.page,
  };
  return Object.entries(values)
    .map(([key, value]) => `${key} ${value}\n`)
    .join('');
}

/** The ceiling in a file that `formatLimits` wrote. */
export function coreLimitIn(text: string): number | undefined {
  const digits = /^core-limit (\d+)$/m.exec(text)?.[1];
  return digits === undefined ? undefined : Number(digits);
}
