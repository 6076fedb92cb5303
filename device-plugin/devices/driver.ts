import { EventEmitter } from 'node:events';
import { totalmem } from 'node:os';
import { isDeepStrictEqual } from 'node:util';
import { type Backoff, backoffDelay, type Logger, messageOf, pause } from '../../shared/service/index.js';
import { type GpuSelection, selectGpus } from './gpu-selection.js';
import {
  type DriverLocation,
  type Installation,
  isInPlace,
  locateDrivers,
  readInstallation,
  usualRoots,
} from './installation.js';
import { readNumaNodes } from './numa.js';
import { NvmlClient, START_TIMEOUT_MS } from './nvml-client.js';
import type { Gpu, GpuSample, Inventory, MemoryLimit, MemoryLimitResult, Xid } from './nvml-messages.js';

const RETRY: Backoff = { initialMs: 250, maxMs: 5000 };
/** Every so many probes, it is checked whether the node's GPUs and the driver's files are still the same. */
const PROBES_PER_REVIEW = 12;
const CALL_TIMEOUT_MS = 10_000;

export interface DriverOptions {
  /** If absent, the usual places under `hostRoot` are searched. */
  driverRoot: string | undefined;
  hostRoot: string;
  /** If absent, all GPUs are managed. */
  gpus?: GpuSelection | undefined;
  /** Kept free on each GPU, beside what the driver reserves. */
  headroomBytes?: number | undefined;
  /** The size of each GPU that reports none. */
  integratedBytes?: number | undefined;
  probeIntervalMs: number;
  /** How long a call may take before NVML counts as hung. */
  callTimeoutMs?: number | undefined;
  log: Logger;
}

export interface LoadedDriver extends Inventory {
  readonly root: string;
  /** By UUID, where the node says. */
  readonly numaNodes: ReadonlyMap<string, number>;
}

/** Receives whatever bears on the health of GPUs. */
export interface DriverObserver {
  loaded(driver: LoadedDriver): void;
  probed(samples: readonly GpuSample[]): void;
  /** A probe was due, and NVML could not be asked about any GPU. */
  unanswered(problem: string): void;
  xid(error: Xid): void;
}

interface Session {
  readonly client: NvmlClient;
  /** As NVML gave it, with the GPUs that we do not manage. */
  readonly inventory: Inventory;
  readonly loaded: LoadedDriver;
  readonly installation: Installation;
  readonly readFiles: () => Promise<Installation>;
}

/**
 * The NVIDIA driver. It is searched for until it appears, and loaded again whenever NVML hangs or crashes.
 * `change` is emitted when `installation` or `missing` has changed.
 */
export class Driver extends EventEmitter<{ change: [] }> {
  readonly #options: DriverOptions;
  readonly #abort = new AbortController();
  #observer: DriverObserver | undefined;
  /** What the observer has missed. A new agent loads the driver while an old one still holds the state. */
  readonly #earlyXids = new Map<string, Xid>();
  #tried = false;
  #installation: Installation | undefined;
  #client: NvmlClient | undefined;
  /** The client once it has loaded. Until then a sample could outlast its deadline, which would end the client. */
  #serving: NvmlClient | undefined;
  #loaded: LoadedDriver | undefined;
  /** The newest samples that no probe has seen. */
  #unprobed: GpuSample[] | undefined;
  /** Runs while NVML has failed. Loading it again may take minutes, or wait for ever on a process in the kernel. */
  #outage: NodeJS.Timeout | undefined;
  #problem: string | undefined = 'looking for the NVIDIA driver';

  constructor(options: DriverOptions) {
    super();
    this.#options = options;
  }

  /** The driver as last loaded. */
  get loaded(): LoadedDriver | undefined {
    return this.#loaded;
  }

  /**
   * What containers need. It outlasts a failure of NVML, which starting one does not need, but not the loss of
   * a file. It is the same object for as long as nothing in it changes.
   */
  get installation(): Installation | undefined {
    return this.#installation;
  }

  /** Whether there is known to be nothing to give a container. During the first attempt to load, it is not. */
  get missing(): boolean {
    return this.#tried && !this.#installation;
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  observe(observer: DriverObserver): void {
    this.#observer = observer;
    if (this.#loaded) observer.loaded(this.#loaded);
    for (const error of this.#earlyXids.values()) observer.xid(error);
  }

  /** Resolves after the first attempt to load, whatever came of it. */
  start(): Promise<void> {
    return new Promise((attempted) => void this.#supervise(attempted));
  }

  stop(): void {
    this.#abort.abort();
    this.#endOutage();
    this.#client?.close();
  }

  /** `busySinceMs`, a time of day, asks for each process's utilisation since then. */
  async sample(busySinceMs?: number): Promise<GpuSample[]> {
    const { client, loaded, timeoutMs } = this.#inService();
    const uuids = loaded.gpus.map(({ uuid }) => uuid);
    return (this.#unprobed = await client.sample(uuids, timeoutMs, busySinceMs));
  }

  /** Sets the driver's own limit, and reads it back. It rejects if NVML cannot be asked. */
  async limitMemory(limit: MemoryLimit): Promise<MemoryLimitResult> {
    const { client, timeoutMs } = this.#inService();
    return client.limitMemory(limit, timeoutMs);
  }

  #inService(): { client: NvmlClient; loaded: LoadedDriver; timeoutMs: number } {
    if (this.#problem !== undefined || !this.#serving || !this.#loaded) {
      throw new Error(this.#problem ?? 'NVML is being loaded again');
    }
    const timeoutMs = this.#options.callTimeoutMs ?? CALL_TIMEOUT_MS;
    return { client: this.#serving, loaded: this.#loaded, timeoutMs };
  }

  async #supervise(attempted: () => void): Promise<void> {
    const { log } = this.#options;
    const { signal } = this.#abort;
    const stopped = (): boolean => signal.aborted;
    for (let failures = 1; !stopped(); failures++) {
      try {
        const session = await this.#load();
        const { loaded } = session;
        const isNew =
          this.#problem !== undefined || !isDeepStrictEqual(loaded.leftOut, this.#loaded?.leftOut);
        const { root, driverVersion, gpus, leftOut } = loaded;
        this.#serving = session.client;
        this.#loaded = loaded;
        this.#install(session.installation);
        this.#observer?.loaded(loaded);
        // Only now, since that no GPU is left must reach the observer too.
        if (gpus.length === 0) throw new Error(`the driver has no usable GPU${reasonsOf(loaded)}`);
        this.#problem = undefined;
        this.#endOutage();
        if (isNew) log.info({ root, driverVersion, gpus: gpus.length, leftOut }, 'loaded the NVIDIA driver');
        attempted();
        failures = 1;
        await this.#probeUntilStale(session);
      } catch (error) {
        const problem = messageOf(error);
        if (problem !== this.#problem && !stopped())
          log.warn({ reason: problem }, 'the NVIDIA driver is not usable');
        this.#problem = problem;
        const last = this.#installation;
        this.#install(last && (await isInPlace(last)) ? last : undefined);
        this.#outage ??= setInterval(() => this.#missProbe(problem), this.#options.probeIntervalMs).unref();
        attempted();
      }
      await this.#unload();
      await pause(backoffDelay(RETRY, failures), signal);
    }
  }

  /** Without the driver's files no pod is placed anyway, and no GPU is to blame. */
  #missProbe(problem: string): void {
    if (this.#installation && !this.#abort.signal.aborted) this.#observer?.unanswered(problem);
  }

  #endOutage(): void {
    clearInterval(this.#outage);
    this.#outage = undefined;
  }

  #install(installation: Installation | undefined): void {
    if (this.#tried && isDeepStrictEqual(installation, this.#installation)) return;
    this.#tried = true;
    this.#installation = installation;
    this.emit('change');
  }

  async #load(): Promise<Session> {
    const { driverRoot, hostRoot } = this.#options;
    const roots = driverRoot === undefined ? usualRoots(hostRoot) : [driverRoot];
    const failures: string[] = [];
    for (const location of await locateDrivers(roots, hostRoot)) {
      await this.#unload();
      this.#abort.signal.throwIfAborted();
      const client = (this.#client = new NvmlClient(location.nvml));
      try {
        return await this.#open(client, location);
      } catch (error) {
        failures.push(`cannot use ${location.nvml}: ${messageOf(error)}`);
        if (client.failure.aborted) break;
      }
    }
    if (failures.length > 0)
      throw new Error(`${failures.join('; ')}. Check that nvidia-smi works on the node`);
    throw new Error(
      `found no libnvidia-ml.so.VERSION under ${roots.join(', ')}; install the NVIDIA driver, or set --driver-root`,
    );
  }

  async #open(client: NvmlClient, location: DriverLocation): Promise<Session> {
    const { gpus: selection, hostRoot, callTimeoutMs, log } = this.#options;
    const inventory = await client.inventory(START_TIMEOUT_MS, callTimeoutMs);
    const { managed, unmatched } = selectGpus(inventory, selection);
    const gpus = managed.gpus.map((gpu) => sized(gpu, this.#options));
    const unmanaged = inventory.gpus.filter((gpu) => !managed.gpus.includes(gpu));
    const readFiles = (): Promise<Installation> =>
      readInstallation(location, inventory.driverVersion, gpus, unmanaged);
    const installation = await readFiles();
    const numaNodes = await readNumaNodes(hostRoot, gpus);
    const onXid = (error: Xid): void =>
      this.#observer
        ? this.#observer.xid(error)
        : void this.#earlyXids.set(`${error.uuid} ${error.xid}`, error);
    const uuids = gpus.map(({ uuid }) => uuid);
    const unwatched = await client.watch(uuids, onXid, START_TIMEOUT_MS);
    if (unmatched.length > 0 && gpus.length > 0)
      log.warn({ unmatched }, '--gpus names GPUs that this node does not show');
    if (unwatched.length > 0) log.warn({ unwatched }, 'cannot watch for Xid errors; only probes find faults');
    const loaded = { ...managed, gpus, root: location.root, numaNodes };
    return { client, inventory, loaded, installation, readFiles };
  }

  /** Returns when NVML should be loaded afresh, and throws when it has failed. */
  async #probeUntilStale({ client, inventory, installation, readFiles }: Session): Promise<void> {
    for (let probes = 1; ; probes++) {
      const samples = await this.#probe(client).catch((error: unknown) => {
        this.#missProbe(messageOf(error));
        throw error;
      });
      this.#observer?.probed(samples);
      const failed = samples.filter((sample) => 'error' in sample);
      if (failed.length === samples.length) {
        throw new Error(`no GPU answers: ${failed.map(({ error }) => error).join('; ')}`);
      }
      if (probes % PROBES_PER_REVIEW !== 0) continue;

      const stuck = [...failed, ...inventory.leftOut].some(isStuck);
      if (!isDeepStrictEqual(await readFiles().catch(() => undefined), installation)) {
        if (stuck) throw new Error("the driver's files have changed while a GPU hangs; reboot the node");
        return;
      }
      // A process with a call stuck in the kernel cannot be replaced, and this one still serves the other GPUs.
      if (failed.some(isStuck)) continue;
      // NVML attaches to GPUs when it starts, so it may never see one that has come back.
      if (!stuck && (failed.length > 0 || inventory.leftOut.some(({ uuid }) => uuid === undefined))) return;
      const now = await client.inventory(START_TIMEOUT_MS, this.#options.callTimeoutMs);
      if (!now.leftOut.some(isStuck) && !isSameHardware(now, inventory)) return;
    }
  }

  /** Waits an interval. Samples that another has taken during it serve as well as new ones. */
  async #probe(client: NvmlClient): Promise<GpuSample[]> {
    const takeUnprobed = (): GpuSample[] | undefined => this.#unprobed;
    this.#unprobed = undefined;
    await pause(this.#options.probeIntervalMs, client.failure);
    client.failure.throwIfAborted();
    return takeUnprobed() ?? this.sample();
  }

  /** A process that is stuck in the kernel outlives SIGKILL. Waiting for it keeps them from piling up. */
  async #unload(): Promise<void> {
    this.#serving = undefined;
    this.#client?.close();
    await this.#client?.exited;
    this.#client = undefined;
  }
}

function isStuck({ cause }: { readonly cause?: string | undefined }): boolean {
  return cause === 'stuck';
}

/** Probes follow the compute mode, so a change of that needs no new NVML. */
function isSameHardware(one: Inventory, other: Inventory): boolean {
  const withoutModes = (inventory: Inventory): Inventory => ({
    ...inventory,
    gpus: inventory.gpus.map((gpu) => ({ ...gpu, computeMode: undefined })),
  });
  return isDeepStrictEqual(withoutModes(one), withoutModes(other));
}

function reasonsOf({ leftOut }: Inventory): string {
  return leftOut.map(({ index, reason }) => `; GPU ${index}: ${reason}`).join('');
}

/** The GPU with the memory that pods may have. */
function sized(gpu: Gpu, { headroomBytes = 0, integratedBytes = 0 }: DriverOptions): Gpu {
  if (gpu.memoryBytes === 0 && integratedBytes > totalmem()) {
    const total = Math.floor(totalmem() / 2 ** 20);
    throw new Error(`--integrated-gpu-memory is more than the node's ${total}Mi of memory; lower it`);
  }
  const bytes = gpu.memoryBytes || integratedBytes;
  if (bytes === 0) return gpu;
  if (headroomBytes >= bytes) throw new Error(`--headroom leaves nothing of GPU ${gpu.index}; lower it`);
  return { ...gpu, memoryBytes: bytes - headroomBytes, reservedBytes: gpu.reservedBytes + headroomBytes };
}
