import { describeRestriction } from '../../shared/gpu/restriction.js';
import { createLogger, messageOf, RationError } from '../../shared/service/index.js';
import { Driver } from '../devices/driver.js';
import { type GpuSelection, selectGpus } from '../devices/gpu-selection.js';
import type { Gpu, Inventory } from '../devices/nvml-messages.js';
import { restrictionOf } from '../devices/restrictions.js';
import { capTrials } from './cap-trials.js';
import { CHECK_NAMES, type CheckName } from './check-names.js';
import { gpuUsers } from './gpu-users.js';
import { LoadTimeout } from './load-process.js';
import { Meter } from './meter.js';
import { pacingTrials } from './pacing-trials.js';
import { type Reading, type Result, resultOf } from './result.js';
import { Rig, type RigOptions } from './rig.js';
import { inWorkFolder } from './work-folder.js';

/** NVML is asked only between GPUs, so that its calls do not show in a measurement. */
const NEVER_PROBE_MS = 2 ** 31 - 1;

export interface VerifyOptions extends Pick<RigOptions, 'nativeDir' | 'standIn' | 'timeoutMs' | 'signal'> {
  /** If absent, the usual places are searched. */
  driverRoot?: string | undefined;
  stateDir: string;
  /** If absent, the first idle GPU. */
  gpus?: GpuSelection | undefined;
  allowBusy: boolean;
  checks: readonly CheckName[] | 'all';
  /** How long each share is measured. */
  seconds: number;
  /** Called as the work on each GPU begins. */
  onGpu?: (gpu: Gpu) => void;
}

export interface GpuReport extends Pick<Gpu, 'index' | 'uuid' | 'model'> {
  readonly results: readonly Result[];
}

export interface Report {
  readonly ok: boolean;
  readonly driverVersion: string;
  readonly standIn: boolean;
  readonly gpus: readonly GpuReport[];
}

/** Measures whether shares hold on this node's GPUs, one GPU after another. */
export async function verify(options: VerifyOptions): Promise<Report> {
  const { driverRoot, stateDir, standIn, signal } = options;
  const log = createLogger('verify', 'silent');
  const driver = new Driver({
    driverRoot,
    hostRoot: '/',
    gpus: options.gpus,
    probeIntervalMs: NEVER_PROBE_MS,
    log,
  });
  const stop = (): void => driver.stop();
  signal.addEventListener('abort', stop);
  try {
    await driver.start();
    const { loaded, installation, problem } = driver;
    if (problem !== undefined || !loaded || !installation) {
      throw new RationError('unavailable', problem ?? 'the NVIDIA driver is not usable');
    }
    return await inWorkFolder(stateDir, async (folderOf) => {
      const gpus: GpuReport[] = [];
      for (const gpu of chooseGpus(loaded, await gpuUsers(driver, stateDir), options)) {
        const { index, uuid, model } = gpu;
        // Another may have come while the GPUs before it were measured.
        if (gpus.length > 0) requireIdle([gpu], await gpuUsers(driver, stateDir), options);
        options.onGpu?.(gpu);
        const rig = await Rig.open({ ...options, dir: folderOf(index), installation, uuid });
        gpus.push({ index, uuid, model, results: await runChecks(rig, options).finally(() => rig.close()) });
      }
      const ok = gpus.every(({ results }) => results.every(({ status }) => status !== 'fail'));
      return { ok, driverVersion: loaded.driverVersion, standIn, gpus };
    });
  } catch (error) {
    signal.throwIfAborted();
    throw error;
  } finally {
    signal.removeEventListener('abort', stop);
    stop();
  }
}

function chooseGpus(inventory: Inventory, users: ReadonlyMap<string, string>, options: VerifyOptions): Gpu[] {
  const { gpus } = inventory;
  if (options.gpus === undefined) {
    const idle = gpus.find((gpu) => !users.has(gpu.uuid) && modeProblem(gpu) === undefined);
    if (idle) return [idle];
  } else {
    const missing = selectGpus({ ...inventory, leftOut: [] }, options.gpus).unmatched;
    if (missing.length > 0) {
      const reasons = inventory.leftOut.map(({ index, reason }) => `; GPU ${index}: ${reason}`).join('');
      throw new RationError('not-found', `this node has no usable GPU ${missing.join(', ')}${reasons}`);
    }
  }
  const usable = gpus.filter((gpu) => modeProblem(gpu) === undefined);
  if (usable.length < (options.gpus === undefined ? 1 : gpus.length))
    throw new RationError('unsupported', gpus.flatMap((gpu) => modeProblem(gpu) ?? []).join('; '));
  requireIdle(usable, users, options);
  return options.gpus === undefined ? usable.slice(0, 1) : usable;
}

/** Every check needs two processes on the GPU at once. None needs its size. */
function modeProblem(gpu: Gpu): string | undefined {
  const restriction = restrictionOf(gpu);
  if (restriction === undefined || restriction === 'MemoryUnknown') return undefined;
  return describeRestriction(`GPU ${gpu.index}`, restriction);
}

function requireIdle(
  gpus: readonly Gpu[],
  users: ReadonlyMap<string, string>,
  { allowBusy }: VerifyOptions,
): void {
  const busy = gpus.flatMap(({ index, uuid }) =>
    users.has(uuid) ? `GPU ${index}: ${users.get(uuid) ?? ''}` : [],
  );
  if (busy.length === 0 || allowBusy) return;
  const why = 'Verifying would slow its users, and they would skew the figures';
  throw new RationError('unavailable', `${busy.join('; ')}. ${why}: choose an idle GPU, or add --allow-busy`);
}

/** A trial that breaks fails its targets, and the next one starts afresh. After a hang, none is begun. */
async function runChecks(rig: Rig, { checks, seconds, signal }: VerifyOptions): Promise<Result[]> {
  const meter = new Meter(rig);
  const trials = (checks === 'all' ? CHECK_NAMES : checks).flatMap((check) =>
    check === 'cap' ? capTrials(rig) : pacingTrials(check, meter, seconds),
  );
  const results: Result[] = [];
  let hung = false;
  for (const trial of trials) {
    let readings: readonly Reading[] = [];
    let detail = 'not tried, as the load hung before';
    try {
      if (!hung) readings = await trial.measure();
      await rig.clear();
    } catch (error) {
      signal.throwIfAborted();
      hung = error instanceof LoadTimeout;
      detail = messageOf(error);
      await rig.endAll();
    }
    results.push(...trial.targets.map((target, i) => resultOf(target, readings[i] ?? { got: null, detail })));
  }
  return results;
}
