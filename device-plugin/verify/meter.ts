import type { LoadProcess, Progress } from './load-process.js';
import type { Rig } from './rig.js';
import type { Shape } from './shapes.js';

/** Of 32 threads each: enough for every multiprocessor of a large GPU. */
const BLOCKS = 2048;
/** Room for the module, the graphs and what a step allocates. */
const SHARE_MIB = 512;
/** An idle GPU raises its clock within this time. */
const WARM_UP_MS = 300;
const TRIAL_ITERATIONS = 100_000;
/** A calibrating step is this long, so that its one synchronisation counts for nothing. */
const CALIBRATION_STEP_MS = 10;
/** Before the window, a new workload spends the credit that it starts with, and finds its neighbours. */
const SETTLE_MS = 600;
/** Steps above this would make the window much longer than asked for. */
const LONGEST_UNTRACKED_STEP_MS = 100;
/** Where a process lies in memory shifts its launch rate by a percent or two, so several pairs take part. */
const PAIRS = 3;
const ROUND_MS = 40;

export interface Workload {
  readonly shape: Shape;
  /** Without it, the workload runs on the bare driver. */
  readonly core?: number;
  readonly coreLimit?: number;
  /** Gets its process before the work starts. */
  readonly onStart?: (load: LoadProcess) => void;
}

export interface Usage {
  /** Its finished kernels times a kernel's duration on the bare driver, in percent of the time that passed. */
  readonly percent: number;
  readonly slowestStepMs: number;
}

/** Medians over the rounds. */
export interface LaunchRates {
  /** The rate in a share over the bare rate. */
  readonly ratio: number;
  readonly bareNs: number;
  readonly sharedNs: number;
  /** Each round's ratio, ascending. */
  readonly ratios: readonly number[];
}

interface Kernel {
  readonly iterations: number;
  /** What one takes on the bare driver. */
  readonly ms: number;
}

/** Measures what workloads get of a GPU's time. Each measurement has new workloads, which owe and are owed nothing. */
export class Meter {
  readonly #rig: Rig;
  readonly #kernels = new Map<string, Kernel>();
  #iterationMs: number | undefined;

  constructor(rig: Rig) {
    this.#rig = rig;
  }

  /** Runs the workloads together. Each keeps working until the last has been measured. */
  async usage<T extends Workload>(workloads: readonly T[], seconds: number): Promise<(T & Usage)[]> {
    const calibrated: { workload: T; kernel: Kernel }[] = [];
    for (const workload of workloads)
      calibrated.push({ workload, kernel: await this.#kernelOf(workload.shape) });
    try {
      const ready = await all(
        calibrated.map(async (each) => ({ ...each, load: await this.#start(each.workload) })),
      );
      return await Promise.all(
        ready.map(async ({ workload, kernel, load }) => {
          const { shape } = workload;
          const done = await load.run({
            ...shape,
            iterations: kernel.iterations,
            blocks: BLOCKS,
            tracked: shape.ending === 'never' || shape.kernelMs * shape.launches > LONGEST_UNTRACKED_STEP_MS,
            endless: true,
            settleMs: SETTLE_MS,
            windowMs: seconds * 1000,
          });
          const percent = (100 * done.kernels * kernel.ms) / (done.seconds * 1000);
          return { ...workload, percent, slowestStepMs: done.slowestStepMs };
        }),
      );
    } finally {
      await this.#rig.clear();
    }
  }

  /**
   * Launches empty kernels as fast as it can, or with `launchGapMs` before each. The rate depends on the CPU,
   * so a bare process and one in the share take short rounds in turn.
   */
  async launchRates(
    share: { core: number; coreLimit?: number; launchGapMs?: number },
    seconds: number,
  ): Promise<LaunchRates> {
    const run = { iterations: 1, blocks: 1, launches: 1000, launchGapMs: share.launchGapMs };
    const round = async (load: LoadProcess): Promise<number> =>
      nsPerLaunch(await load.run({ ...run, settleMs: ROUND_MS / 4, windowMs: ROUND_MS }));
    const rounds: { bareNs: number; sharedNs: number }[] = [];
    for (let pair = 1; pair <= PAIRS; pair++) {
      try {
        const starting = [this.#start({}), this.#start(share)] as const;
        await all(starting);
        const [bare, shared] = await Promise.all(starting);
        const until = performance.now() + (seconds * 1000) / PAIRS;
        do {
          // Each goes first as often as the other.
          rounds.push({ bareNs: await round(bare), sharedNs: await round(shared) });
          rounds.push({ sharedNs: await round(shared), bareNs: await round(bare) });
        } while (performance.now() < until);
      } finally {
        await this.#rig.clear();
      }
    }
    const ratios = ascending(rounds.map(({ bareNs, sharedNs }) => bareNs / sharedNs));
    return {
      ratio: median(ratios),
      bareNs: median(rounds.map(({ bareNs }) => bareNs)),
      sharedNs: median(rounds.map(({ sharedNs }) => sharedNs)),
      ratios,
    };
  }

  /** Its module is compiled and loaded by the time it is returned, so workloads begin their work together. */
  async #start({ core, coreLimit, onStart }: Omit<Workload, 'shape'>): Promise<LoadProcess> {
    const rig = this.#rig;
    const start =
      core === undefined ? () => rig.startBare() : await rig.createShare({ mib: SHARE_MIB, core, coreLimit });
    const load = await start();
    await load.run({ iterations: 1, blocks: 1, launches: 1, settleMs: 0, windowMs: 0 });
    onStart?.(load);
    return load;
  }

  async #kernelOf({ kernelMs, graph = false }: Shape): Promise<Kernel> {
    const key = `${kernelMs} ${String(graph)}`;
    let kernel = this.#kernels.get(key);
    if (!kernel) {
      this.#iterationMs ??= (await this.#time(TRIAL_ITERATIONS, 20, false, WARM_UP_MS)) / TRIAL_ITERATIONS;
      const iterations = Math.ceil(kernelMs / this.#iterationMs);
      const ms = await this.#time(iterations, Math.ceil(CALIBRATION_STEP_MS / kernelMs), graph, 50);
      this.#kernels.set(key, (kernel = { iterations, ms }));
    }
    return kernel;
  }

  /** A kernel's milliseconds on the bare driver. The fastest step counts, as a busy host only ever adds time. */
  async #time(iterations: number, launches: number, graph: boolean, settleMs: number): Promise<number> {
    const bare = await this.#rig.bare();
    const { fastestStepMs } = await bare.run({
      iterations,
      blocks: BLOCKS,
      launches,
      graph,
      settleMs,
      windowMs: 200,
    });
    return fastestStepMs / launches;
  }
}

/** As `Promise.all`, but it rejects only once all have settled, so that no process starts after the clean-up. */
async function all<T>(work: readonly Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(work);
  return Promise.all(work);
}

function nsPerLaunch({ kernels, seconds }: Progress): number {
  return (seconds * 1e9) / kernels;
}

function ascending(values: readonly number[]): number[] {
  return values.toSorted((a, b) => a - b);
}

function median(values: readonly number[]): number {
  const sorted = ascending(values);
  const middle = (sorted.length - 1) / 2;
  return ((sorted[Math.floor(middle)] ?? NaN) + (sorted[Math.ceil(middle)] ?? NaN)) / 2;
}
