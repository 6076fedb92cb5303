import type { Peer } from '../../shared/gpu/connection.js';
import type { Restriction } from '../../shared/gpu/restriction.js';
import type { DriverObserver, LoadedDriver } from './driver.js';
import { STUCK_REASON } from './nvml-deadlines.js';
import type { Gpu, GpuSample, Link, Xid } from './nvml-messages.js';
import { restrictionOf } from './restrictions.js';

/**
 * A program's own mistakes, after which the GPU is sound: it stopped processing (8, 43), a bad push buffer (11),
 * an engine's exception (13, 68), a page fault (31), clean-up after those (45), a context switch timeout (109).
 */
const APPLICATION_XIDS: readonly number[] = [8, 11, 13, 31, 43, 45, 68, 109];
/** An error that NVML does not call a loss may be a passing one. */
const FAILED_PROBES_FOR_FAULT = 2;
const PROBES_FOR_ANSWERING = 2;

const silence = (cause: string): string => `${STUCK_REASON}: ${cause}`;

/** Whether all that is known against a GPU is that it does not answer. The cause may be the driver's, or ours. */
export function isSilence(fault: string | undefined): boolean {
  return fault?.startsWith(STUCK_REASON) ?? false;
}

export interface KnownGpu {
  readonly gpu: Gpu;
  /** Why it is withdrawn. */
  readonly fault?: string | undefined;
}

export interface ManagedGpu extends Gpu {
  readonly numaNode: number | undefined;
  readonly peers: ReadonlyMap<string, Peer>;
  readonly fault: string | undefined;
  readonly restriction?: Restriction | undefined;
}

export interface HealthOptions {
  /** The GPUs as an earlier run left them. */
  saved: readonly KnownGpu[];
  ignoredXids: readonly number[];
  /** The good probes in a row after which a GPU returns. Time in which NVML is away thus counts for nothing. */
  recoveryProbes: number;
  /** A GPU has a new fault, or none any more. */
  onVerdict: (gpu: KnownGpu, faultBefore: string | undefined) => void;
}

interface Entry {
  gpu: Gpu;
  fault: string | undefined;
  failedProbes: number;
  goodProbes: number;
}

/** Decides, from what the driver reports, which GPUs are fit for use. It answers from memory. */
export class GpuHealth implements DriverObserver {
  readonly #options: HealthOptions;
  readonly #entries = new Map<string, Entry>();
  readonly #listeners: (() => void)[] = [];
  #driver: Pick<LoadedDriver, 'links' | 'numaNodes'> | undefined;
  #gpus: readonly ManagedGpu[] | undefined;
  /** The GPUs as an earlier run left them. They are enough to count device IDs by, but not to place a pod. */
  readonly remembered: readonly (Gpu & Pick<KnownGpu, 'fault'>)[];

  constructor(options: HealthOptions) {
    this.#options = options;
    this.remembered = options.saved.map(({ gpu, fault }) => ({ ...gpu, fault }));
    for (const { gpu, fault } of options.saved) this.#entries.set(gpu.uuid, newEntry(gpu, fault));
  }

  /** The GPUs that we manage, lost ones included. Undefined until a driver has loaded. */
  get gpus(): readonly ManagedGpu[] | undefined {
    return this.#gpus;
  }

  /** Calls `listener` when `gpus` has been replaced. */
  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  loaded(driver: Pick<LoadedDriver, 'gpus' | 'leftOut' | 'links' | 'numaNodes'>): void {
    this.#driver = driver;
    // A GPU that does not answer cannot give its UUID. While there is one, those that we miss count as lost.
    const silent = driver.leftOut.filter(({ uuid }) => uuid === undefined);
    for (const [uuid, entry] of this.#entries) {
      if (driver.gpus.some((gpu) => gpu.uuid === uuid)) continue;
      const slot = silent.find(({ index }) => index === entry.gpu.index) ?? silent[0];
      if (!slot || driver.leftOut.some((gpu) => gpu.uuid === uuid)) this.#entries.delete(uuid);
      else {
        // An error that all GPUs give alike says nothing about this one.
        const isGeneral = slot.cause === 'other' && driver.gpus.length === 0;
        this.#condemn(entry, firstOf(entry.fault, isGeneral ? silence(slot.reason) : slot.reason));
      }
    }
    for (const gpu of driver.gpus) {
      this.#entries.set(gpu.uuid, { ...(this.#entries.get(gpu.uuid) ?? newEntry(gpu, undefined)), gpu });
    }
    this.#publish();
  }

  probed(samples: readonly GpuSample[]): void {
    let changed = false;
    const allFail = samples.every((sample) => 'error' in sample);
    for (const sample of allFail ? samples.map(asSilence) : samples) {
      const entry = this.#entries.get(sample.uuid);
      if (!entry) continue;
      const { fault, gpu } = entry;
      const computeMode = ('error' in sample ? undefined : sample.computeMode) ?? gpu.computeMode;
      if (computeMode !== gpu.computeMode) entry.gpu = { ...gpu, computeMode };
      this.#judge(entry, sample);
      changed ||= entry.fault !== fault || entry.gpu !== gpu;
    }
    if (changed) this.#publish();
  }

  unanswered(problem: string): void {
    const error = silence(problem);
    this.probed([...this.#entries.keys()].map((uuid) => ({ uuid, error, cause: 'stuck' })));
  }

  xid({ uuid, xid }: Xid): void {
    const entry = this.#entries.get(uuid);
    if (!entry || this.ignores(xid)) return;
    const before = entry.fault;
    this.#condemn(entry, firstOf(before, `the driver reported Xid ${xid}`));
    if (entry.fault !== before) this.#publish();
  }

  ignores(xid: number): boolean {
    return APPLICATION_XIDS.includes(xid) || this.#options.ignoredXids.includes(xid);
  }

  #judge(entry: Entry, sample: GpuSample): void {
    if ('error' in sample) {
      entry.goodProbes = 0;
      const lasting = ++entry.failedProbes >= FAILED_PROBES_FOR_FAULT;
      if (sample.cause === 'lost' || lasting) this.#condemn(entry, firstOf(entry.fault, sample.error));
      return;
    }
    entry.failedProbes = 0;
    if (sample.defect !== null) return this.#condemn(entry, sample.defect);
    const { recoveryProbes, onVerdict } = this.#options;
    const { fault } = entry;
    const needed = isSilence(fault) ? PROBES_FOR_ANSWERING : recoveryProbes;
    if (fault === undefined || ++entry.goodProbes < needed) return;
    entry.fault = undefined;
    onVerdict({ gpu: entry.gpu }, fault);
  }

  #condemn(entry: Entry, fault: string): void {
    entry.goodProbes = 0;
    const before = entry.fault;
    if (before === fault) return;
    entry.fault = fault;
    this.#options.onVerdict({ gpu: entry.gpu, fault }, before);
  }

  #publish(): void {
    const driver = this.#driver;
    if (!driver) return;
    this.#gpus = [...this.#entries.values()]
      .map(({ gpu, fault }) => ({
        ...gpu,
        numaNode: driver.numaNodes.get(gpu.uuid),
        peers: peersOf(gpu.uuid, driver.links),
        fault,
        restriction: restrictionOf(gpu),
      }))
      .sort((a, b) => a.index - b.index);
    for (const listener of this.#listeners) listener();
  }
}

/** An error that NVML gives for all GPUs says nothing about this one. */
function asSilence(sample: GpuSample): GpuSample {
  return 'error' in sample && sample.cause === 'other' ? { ...sample, error: silence(sample.error) } : sample;
}

/** One fault raises many errors, and the first says the most. Only silence gives way, since it is forgiven sooner. */
function firstOf(known: string | undefined, next: string): string {
  return known === undefined || (isSilence(known) && !isSilence(next)) ? next : known;
}

function newEntry(gpu: Gpu, fault: string | undefined): Entry {
  return { gpu, fault, failedProbes: 0, goodProbes: 0 };
}

function peersOf(uuid: string, links: readonly Link[]): Map<string, Peer> {
  return new Map(
    links
      .filter(({ between }) => between.includes(uuid))
      .map(({ between: [one, other], ...peer }) => [one === uuid ? other : one, peer]),
  );
}
