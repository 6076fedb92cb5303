/** Core units in one GPU: a unit is one percent. */
export const CORE_PER_GPU = 100;
export const MEMORY_UNIT_BYTES = 256 * 2 ** 20;

export const RESOURCE_KINDS = ['core', 'memory'] as const;
export type ResourceKind = (typeof RESOURCE_KINDS)[number];

/** The extended resources under which the two kinds are served. */
export type ResourceNames = Readonly<Record<ResourceKind, string>>;

/** What one GPU has to give out. */
export interface GpuCapacity {
  readonly uuid: string;
  /** Its memory, less what the driver reserves. */
  readonly memoryBytes: number;
}

export function memoryUnits(bytes: number): number {
  return Math.floor(bytes / MEMORY_UNIT_BYTES);
}
