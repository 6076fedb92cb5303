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
import type {
  Gpu,
  GpuSample,
  Inventory,
  MemoryLimit,
  MemoryLimitResult,
  Released,
  Xid,
} from './nvml-messages.js';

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
  /** What to leave alone from the start. */
  released?: Released | undefined;
  probeIntervalMs: number;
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

/** Receives whatever bears on the health of GPUs. */
export interface DriverObserver {
  loaded(driver: LoadedDriver): void;
  probed(samples: readonly GpuSample[]): void;
  /** A probe was due, and NVML could not be asked about any GPU. */
  unanswered(problem: string): void;
  xid(error: Xid): void;
  /** Whether a GPU that the node had is not in the driver's list. */
  missesGpu(): boolean;
}

interface Session {
  readonly client: NvmlClient;
  readonly location: DriverLocation;
  readonly scope: Scope;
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
  /** The client that is loading while `#client` still serves. */
  #successor: NvmlClient | undefined;
  #scope: Scope;
  /** Ends the wait for the next probe. */
  #wake: AbortController | undefined;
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
    this.#scope = { extra: [], released: options.released };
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

  get scope(): Scope {
    return this.#scope;
  }

  /** NVML cannot let go of one GPU, so another process takes over. The observer hears of it once the old one has ended. */
  setScope(scope: Scope): void {
    if (isDeepStrictEqual(scope, this.#scope)) return;
    this.#scope = scope;
    this.#wake?.abort();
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
    this.#successor?.close();
  }

  /** `busySinceMs`, a time of day, asks for each process's utilisation since then. */
  async sample(busySinceMs?: number): Promise<GpuSample[]> {
    const { client, loaded, timeoutMs } = this.#inService();
    const uuids = servedUuids(loaded, this.#scope);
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
        for (let session = await this.#load(); ; session = await this.#handOver(session)) {
          this.#adopt(session);
          attempted();
          failures = 1;
          if ((await this.#probeUntilStale(session)) === 'reload') break;
        }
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

  /** Puts a session into service, and throws if it has no GPU. */
  #adopt({ client, loaded, installation }: Session): void {
    const isNew = this.#problem !== undefined || !isDeepStrictEqual(loaded.leftOut, this.#loaded?.leftOut);
    const { root, driverVersion, gpus, leftOut } = loaded;
    this.#serving = client;
    this.#loaded = loaded;
    this.#install(installation);
    this.#observer?.loaded(loaded);
    // Only now, since that no GPU is left must reach the observer too.
    if (gpus.length === 0 && !leftOut.some(({ released }) => released))
      throw new Error(`the driver has no usable GPU${reasonsOf(loaded)}`);
    this.#problem = undefined;
    this.#endOutage();
    if (isNew)
      this.#options.log.info({ root, driverVersion, gpus: gpus.length, leftOut }, 'loaded the NVIDIA driver');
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
    const scope = this.#scope;
    const inventory = await client.inventory(START_TIMEOUT_MS, callTimeoutMs, scope.released);
    const { managed, unmatched } = selectGpus(inventory, selection);
    const gpus = managed.gpus.map((gpu) => sized(gpu, this.#options));
    const unmanaged = inventory.gpus.filter((gpu) => !managed.gpus.includes(gpu));
    const readFiles = (): Promise<Installation> =>
      readInstallation(location, inventory.driverVersion, gpus, unmanaged);
    const installation = await readFiles();
    const numaNodes = await readNumaNodes(hostRoot, inventory.gpus);
    const onXid = (error: Xid): void =>
      this.#observer
        ? this.#observer.xid(error)
        : void this.#earlyXids.set(`${error.uuid} ${error.xid}`, error);
    const unselected = unmanaged.map((gpu) => sizedIfPossible(gpu, this.#options));
    const loaded = { ...managed, gpus, unselected, root: location.root, numaNodes };
    const unwatched = await client.watch(servedUuids(loaded, scope), onXid, START_TIMEOUT_MS);
    if (unmatched.length > 0 && gpus.length > 0)
      log.warn({ unmatched }, '--gpus names GPUs that this node does not show');
    if (unwatched.length > 0) log.warn({ unwatched }, 'cannot watch for Xid errors; only probes find faults');
    return { client, location, scope, inventory, loaded, installation, readFiles };
  }

  /** Starts the new process before it ends the old one, so that no Xid of the GPUs that go on working is missed. */
  async #handOver({ location }: Session): Promise<Session> {
    this.#abort.signal.throwIfAborted();
    const client = (this.#successor = new NvmlClient(location.nvml));
    try {
      return await this.#open(client, location);
    } finally {
      await this.#unload();
      [this.#client, this.#successor] = [client, undefined];
    }
  }

  /** Returns when NVML should be loaded afresh, from the same files or not, and throws when it has failed. */
  async #probeUntilStale(session: Session): Promise<'hand over' | 'reload'> {
    const { client, scope, inventory, installation, readFiles } = session;
    let stuck = inventory.leftOut.some(isStuck);
    const isOutOfScope = (): boolean => !stuck && !isDeepStrictEqual(scope, this.#scope);
    for (let probes = 1; !isOutOfScope(); probes++) {
      const samples = await this.#probe(client).catch((error: unknown) => {
        this.#missProbe(messageOf(error));
        throw error;
      });
      this.#observer?.probed(samples);
      const failed = samples.filter((sample) => 'error' in sample);
      stuck = [...failed, ...inventory.leftOut].some(isStuck);
      if (failed.length > 0 && failed.length === samples.length) {
        throw new Error(`no GPU answers: ${failed.map(({ error }) => error).join('; ')}`);
      }
      if (probes % PROBES_PER_REVIEW !== 0) continue;

      if (!isDeepStrictEqual(await readFiles().catch(() => undefined), installation)) {
        if (stuck) throw new Error("the driver's files have changed while a GPU hangs; reboot the node");
        return 'reload';
      }
      // A process with a call stuck in the kernel cannot be replaced, and this one still serves the other GPUs.
      if (failed.some(isStuck)) continue;
      // NVML attaches to GPUs when it starts, so it may never see one that has come back.
      if (!stuck && (failed.length > 0 || inventory.leftOut.some(({ uuid }) => uuid === undefined)))
        return 'reload';
      if (!stuck && this.#observer?.missesGpu()) break;
      const now = await client.inventory(START_TIMEOUT_MS, this.#options.callTimeoutMs, scope.released);
      if (!now.leftOut.some(isStuck) && !isSameHardware(now, inventory)) return 'reload';
    }
    return 'hand over';
  }

  /** Waits an interval. Samples that another has taken during it serve as well as new ones. */
  async #probe(client: NvmlClient): Promise<GpuSample[]> {
    const takeUnprobed = (): GpuSample[] | undefined => this.#unprobed;
    this.#unprobed = undefined;
    client.failure.throwIfAborted();
    const wake = (this.#wake = new AbortController());
    const onFailure = (): void => wake.abort();
    client.failure.addEventListener('abort', onFailure);
    await pause(this.#options.probeIntervalMs, wake.signal);
    client.failure.removeEventListener('abort', onFailure);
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

function servedUuids({ gpus, unselected }: LoadedDriver, { extra }: Scope): string[] {
  return [...gpus, ...unselected.filter(({ uuid }) => extra.includes(uuid))].map(({ uuid }) => uuid);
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

/** The flags need not suit a GPU that `--gpus` leaves out. */
function sizedIfPossible(gpu: Gpu, options: DriverOptions): Gpu {
  return gpu.memoryBytes > (options.headroomBytes ?? 0) ? sized(gpu, options) : gpu;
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
