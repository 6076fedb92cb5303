import type { DriverLocation } from '../../shared/node/driver-libraries.js';
import type { Logger } from '../../shared/service/index.js';
import { type GpuSelection, selectGpus } from './gpu-selection.js';
import { sized, sizedIfPossible, type SizeOptions } from './gpu-size.js';
import { type Installation, readInstallation } from './installation.js';
import { readNumaNodes } from './numa.js';
import { type NvmlClient, START_TIMEOUT_MS } from './nvml-client.js';
import type { Gpu, Inventory, Released, Xid } from './nvml-messages.js';

export interface SessionOptions extends SizeOptions {
  hostRoot: string;
  /** If absent, all GPUs are managed. */
  gpus?: GpuSelection | undefined;
  /** How long a call may take before NVML counts as hung. */
  callTimeoutMs?: number | undefined;
  log: Logger;
}

/** Which GPUs NVML serves, beyond or short of those that `--gpus` names. */
export interface Scope {
  /** The UUIDs of GPUs that it leaves out, and that are probed and metered all the same. */
  readonly extra: readonly string[];
  readonly released: Released | undefined;
}

export interface LoadedDriver extends Inventory {
  readonly root: string;
  /** Those that are in `leftOut` only because `--gpus` does not name them. */
  readonly unselected: readonly Gpu[];
  /** By UUID, where the node says. */
  readonly numaNodes: ReadonlyMap<string, number>;
}

/** One NVML process, and what it found when it started. */
export interface Session {
  readonly client: NvmlClient;
  readonly location: DriverLocation;
  readonly scope: Scope;
  /** As NVML gave it, with the GPUs that we do not manage. */
  readonly inventory: Inventory;
  readonly loaded: LoadedDriver;
  readonly installation: Installation;
  readonly readFiles: () => Promise<Installation>;
}

/** Reads the GPUs and the driver's files, and starts watching for Xid errors. */
export async function openSession(
  { client, location, scope }: Pick<Session, 'client' | 'location' | 'scope'>,
  options: SessionOptions,
  onXid: (error: Xid) => void,
): Promise<Session> {
  const { gpus: selection, hostRoot, callTimeoutMs, log } = options;
  const inventory = await client.inventory(START_TIMEOUT_MS, callTimeoutMs, scope.released);
  const { managed, unmatched } = selectGpus(inventory, selection);
  const gpus = managed.gpus.map((gpu) => sized(gpu, options));
  const unmanaged = inventory.gpus.filter((gpu) => !managed.gpus.includes(gpu));
  const readFiles = (): Promise<Installation> =>
    readInstallation(location, inventory.driverVersion, gpus, unmanaged);
  const installation = await readFiles();
  const numaNodes = await readNumaNodes(hostRoot, inventory.gpus);
  const unselected = unmanaged.map((gpu) => sizedIfPossible(gpu, options));
  const loaded = { ...managed, gpus, unselected, root: location.root, numaNodes };
  const unwatched = await client.watch(servedUuids(loaded, scope), onXid, START_TIMEOUT_MS);
  if (unmatched.length > 0 && gpus.length > 0)
    log.warn({ unmatched }, '--gpus names GPUs that this node does not show');
  if (unwatched.length > 0) log.warn({ unwatched }, 'cannot watch for Xid errors; only probes find faults');
  return { client, location, scope, inventory, loaded, installation, readFiles };
}

export function servedUuids({ gpus, unselected }: LoadedDriver, { extra }: Scope): string[] {
  return [...gpus, ...unselected.filter(({ uuid }) => extra.includes(uuid))].map(({ uuid }) => uuid);
}
