import type { ContainerPids } from '../../shared/cgroup/index.js';
import type { Container } from '../../shared/cri/index.js';
import { coalesce, messageOf } from '../../shared/service/index.js';
import type { Driver } from '../devices/driver.js';
import type { GpuProcess, GpuReading, GpuSample } from '../devices/nvml-messages.js';

/** Well inside a scrape's deadline, so that a hung GPU costs the usage figures and not all metrics. */
const DEADLINE_MS = 3000;

export interface OwnedProcess extends GpuProcess {
  /** Undefined for a process of the node itself. */
  readonly container: Container | undefined;
}

export interface GpuUsage extends Omit<GpuReading, 'processes'> {
  readonly processes: readonly OwnedProcess[];
}

export interface UnknownUsage {
  readonly error: string;
  /** Present if the GPU answered, and only its processes' containers are unknown. */
  readonly reading?: GpuReading;
}

/** What is in use of each GPU, by UUID, or why that is not known. */
export type Usage = (uuid: string) => GpuUsage | UnknownUsage;

/** The container of each pid that exists; undefined for one in none. */
export type Owners = ReadonlyMap<number, Container | undefined>;
export type Sampler = Pick<Driver, 'sample'>;
export type OwnerFinder = Pick<ContainerPids, 'containersOf'>;

/** Reads usage on demand. Callers that ask at once share one reading. It never rejects. */
export function usageReader(driver: Sampler, pids: OwnerFinder): () => Promise<Usage> {
  const read = coalesce(() => readUsage(driver, pids));
  return async () => {
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise<never>((_, reject) => {
      timer = setTimeout(reject, DEADLINE_MS, new Error('NVML or the container runtime is slow to answer'));
    });
    try {
      return await Promise.race([read(), late]);
    } catch (error) {
      return () => ({ error: messageOf(error) });
    } finally {
      clearTimeout(timer);
    }
  };
}

export function ownersOf(samples: readonly GpuSample[], pids: OwnerFinder): Promise<Owners> {
  const listed = samples.flatMap((sample) => ('error' in sample ? [] : sample.processes));
  return pids.containersOf(listed.map(({ pid }) => pid).filter((pid) => pid > 0));
}

/**
 * A pid may exit and go to another container's process at any moment. So what NVML says of one counts only if it
 * was in the same container before NVML was asked and after.
 */
export function keptOwner(pid: number, before: Owners, after: Owners): boolean {
  return before.has(pid) && after.has(pid) && before.get(pid)?.id === after.get(pid)?.id;
}

async function readUsage(driver: Sampler, pids: OwnerFinder): Promise<Usage> {
  const first = await driver.sample();
  if (first.every((sample) => 'error' in sample || sample.processes.length === 0)) {
    return byUuid(first, (reading) => ({ ...reading, processes: [] }));
  }
  try {
    const before = await ownersOf(first, pids);
    const second = await driver.sample();
    const after = await ownersOf(second, pids);
    return byUuid(second, (reading) => {
      const earlier = first.find(({ uuid }) => uuid === reading.uuid);
      const listed = new Set(
        earlier && 'processes' in earlier ? earlier.processes.map(({ pid }) => pid) : [],
      );
      const lasting = reading.processes.filter(({ pid }) => listed.has(pid));
      if (lasting.length > 0 && before.size === 0) {
        return { error: 'none of its processes is in /proc; run the agent with hostPID: true', reading };
      }
      const processes = lasting
        .filter(({ pid }) => keptOwner(pid, before, after))
        .map((process) => ({ ...process, container: after.get(process.pid) }));
      return { ...reading, processes: processes.sort((a, b) => a.pid - b.pid) };
    });
  } catch (error) {
    return byUuid(first, (reading) => ({ error: messageOf(error), reading }));
  }
}

function byUuid(samples: readonly GpuSample[], describe: (reading: GpuReading) => ReturnType<Usage>): Usage {
  return (uuid) => {
    const sample = samples.find((each) => each.uuid === uuid) ?? { error: 'NVML does not list it' };
    return 'error' in sample ? { error: sample.error } : describe(sample);
  };
}
