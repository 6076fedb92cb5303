import type { CheckName } from './check-names.js';

/** One line of the report. */
export interface Result {
  readonly check: CheckName;
  /** What was tried. */
  readonly case: string;
  /** Of `asked`, `got`, `min` and `max`. A ratio is to the bare driver's rate. */
  readonly unit: 'MiB' | 'percent' | 'ratio';
  readonly asked: number;
  /** Null if nothing could be measured. */
  readonly got: number | null;
  /** What passes. Null is no bound. */
  readonly min: number;
  readonly max: number | null;
  /** `skipped` is for an allocation path that the bare driver lacks too. */
  readonly status: 'pass' | 'fail' | 'skipped';
  readonly detail?: string;
}

export type Target = Omit<Result, 'got' | 'status' | 'detail'>;

/** What was measured for one target. */
export interface Reading {
  readonly got: number | null;
  readonly detail?: string;
  /** Overrides what `got` would give. */
  readonly status?: 'fail' | 'skipped';
}

/** One measurement, with a reading for each of its targets. */
export interface Trial {
  readonly targets: readonly Target[];
  measure(): Promise<readonly Reading[]>;
}

export function resultOf(target: Target, { got, detail, status }: Reading): Result {
  const within = got !== null && got >= target.min && got <= (target.max ?? Infinity);
  return { ...target, got, status: status ?? (within ? 'pass' : 'fail'), ...(detail && { detail }) };
}
