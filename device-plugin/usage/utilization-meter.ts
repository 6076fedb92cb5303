import { pause } from '../../shared/service/index.js';
import type { GpuReading } from '../devices/nvml-messages.js';
import type { MemoryUse } from './memory-account.js';
import {
  keptOwner,
  type OwnedProcess,
  type OwnerFinder,
  type Owners,
  ownersOf,
  type Sampler,
} from './usage.js';

/** NVML's figures for one period are noisy: two equal loads may read 20 and 80. */
const PERIODS_AVERAGED = 6;

/** One GPU over one period, in percent. Null stands for unknown. */
interface Period {
  readonly whole: number | null;
  /** By pod UID and container name. */
  readonly containers: ReadonlyMap<string, number> | null;
}

/** Averages the utilisation of each GPU, and of each container on it, over the last few periods. */
export class UtilizationMeter {
  readonly #driver: Sampler;
  readonly #pids: OwnerFinder;
  readonly #listeners: ((uuid: string, processes: readonly OwnedProcess[]) => void)[] = [];
  readonly #memoryListeners: ((uuid: string, use: MemoryUse) => void)[] = [];
  #periods = new Map<string, readonly Period[]>();
  #isQuiet = false;
  #last: { readonly atMs: number; readonly owners: Owners } | undefined;

  constructor(driver: Sampler, pids: OwnerFinder) {
    this.#driver = driver;
    this.#pids = pids;
  }

  /** Whether no GPU had a process at the end of the last period. */
  get isQuiet(): boolean {
    return this.#isQuiet;
  }

  ofGpu(uuid: string): number | null {
    return this.#average(uuid, ({ whole }) => whole);
  }

  ofContainer(uuid: string, podUid: string, name: string): number | null {
    return this.#average(uuid, ({ containers }) => containers && (containers.get(`${podUid}/${name}`) ?? 0));
  }

  /** After each period, calls `listener` for each GPU with those of its processes that lasted all of it. */
  onPeriod(listener: (uuid: string, processes: readonly OwnedProcess[]) => void): void {
    this.#listeners.push(listener);
  }

  /** After each period, calls `listener` for each GPU that answers, with its memory as it is just then. */
  onMemory(listener: (uuid: string, use: MemoryUse) => void): void {
    this.#memoryListeners.push(listener);
  }

  async run(periodMs: number, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.measure();
      await pause(periodMs, signal);
    }
  }

  /** Ends a period and begins the next. It never rejects: the status says why usage cannot be read. */
  async measure(): Promise<void> {
    const last = this.#last;
    const samples = await this.#driver.sample(last?.atMs).catch(() => []);
    this.#isQuiet = samples.every((sample) => 'error' in sample || sample.processes.length === 0);
    const owners = await ownersOf(samples, this.#pids).catch(() => undefined);
    this.#last = owners && samples.length > 0 ? { atMs: Date.now(), owners } : undefined;

    const earlier = this.#periods;
    this.#periods = new Map();
    for (const sample of samples) {
      if ('error' in sample) continue;
      const lasting =
        last &&
        owners &&
        sample.processes
          .filter(({ pid }) => keptOwner(pid, last.owners, owners))
          .map((process) => ({ ...process, container: owners.get(process.pid) }));
      const period = { whole: sample.utilizationPercent, containers: busyContainers(sample, lasting) };
      this.#periods.set(sample.uuid, [...(earlier.get(sample.uuid) ?? []), period].slice(-PERIODS_AVERAGED));
      if (lasting) for (const listener of this.#listeners) listener(sample.uuid, lasting);
      for (const listener of this.#memoryListeners) listener(sample.uuid, memoryUseOf(sample, owners));
    }
  }

  #average(uuid: string, percentOf: (period: Period) => number | null): number | null {
    const known = (this.#periods.get(uuid) ?? []).map(percentOf).filter((percent) => percent !== null);
    if (known.length === 0) return null;
    return Math.round((10 * known.reduce((sum, percent) => sum + percent, 0)) / known.length) / 10;
  }
}

function memoryUseOf({ usedBytes, processes }: GpuReading, owners: Owners | undefined): MemoryUse {
  if (processes.length === 0) return { usedBytes, processes: [] };
  // If none of the pids is in /proc, they are of another pid namespace.
  if (!owners?.size) return { usedBytes, processes: undefined };
  return { usedBytes, processes: processes.map((each) => ({ ...each, container: owners.get(each.pid) })) };
}

function busyContainers(
  { busy }: GpuReading,
  lasting: readonly OwnedProcess[] | undefined,
): Period['containers'] {
  if (!busy || !lasting) return null;
  const percents = new Map(busy.map(({ pid, percent }) => [pid, percent]));
  const containers = new Map<string, number>();
  for (const { pid, container } of lasting) {
    if (!container) continue;
    const key = `${container.podUid}/${container.name}`;
    containers.set(key, Math.min(100, (containers.get(key) ?? 0) + (percents.get(pid) ?? 0)));
  }
  return containers;
}
