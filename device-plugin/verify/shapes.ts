import type { Run } from './load-process.js';

/** A load's step, with its kernels' length in time: the meter finds the iterations that take this long. */
export interface Shape extends Pick<Run, 'launches' | 'ending' | 'graph' | 'launchGapMs' | 'stepGapMs'> {
  readonly kernelMs: number;
}

/** The loads whose pacing `ration verify` checks, by the name of the check. */
export const SHAPES = {
  long: { kernelMs: 1.5, launches: 20 },
  short: { kernelMs: 0.03, launches: 20 },
  graph: { kernelMs: 0.03, launches: 20, graph: true },
  copy: { kernelMs: 1, launches: 10, ending: 'copy' },
  free: { kernelMs: 1, launches: 10, ending: 'free' },
} as const satisfies Record<string, Shape>;
