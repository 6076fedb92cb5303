import { EventEmitter } from 'node:events';
import type { Peer } from '../../shared/gpu/connection.js';
import type { Device } from '../model/device.js';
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

const unresponsive = (cause: string): string => `${STUCK_REASON}: ${cause}`;

/** Whether a GPU's only fault is that it does not answer. The cause may be the driver's, or ours. */
export function isUnresponsive(fault: string | undefined): boolean {
  return fault?.startsWith(STUCK_REASON) ?? false;
}

export interface KnownGpu {
  readonly gpu: Gpu;
  /** Why it is unhealthy. */
  readonly fault?: string | undefined;
}

export interface HealthOptions {
  /** The GPUs as an earlier run left them. */
  saved: readonly KnownGpu[];
  ignoredXids: readonly number[];
  /** The good probes in a row after which a GPU returns. Time in which NVML is away thus counts for nothing. */
  recoveryProbes: number;
  /** A GPU has a new fault, or none any more. */
  onFaultChange: (gpu: KnownGpu, faultBefore: string | undefined) => void;
}

interface Entry {
  gpu: Gpu;
  fault: string | undefined;
  failedProbes: number;
  goodProbes: number;
}

/** Decides, from what the driver reports, which GPUs are fit for use. `change` is emitted when `gpus` has been replaced. */
export class GpuHealth extends EventEmitter<{ change: [] }> implements DriverObserver {
  readonly #options: HealthOptions;
  readonly #entries = new Map<string, Entry>();
  #driver: Pick<LoadedDriver, 'links' | 'numaNodes'> | undefined;
  #gpus: readonly Device[] | undefined;
  /** The GPUs as an earlier run left them. */
  readonly remembered: readonly (Gpu & Pick<KnownGpu, 'fault'>)[];

  constructor(options: HealthOptions) {
    super();
    this.#options = options;
    this.remembered = options.saved.map(({ gpu, fault }) => ({ ...gpu, fault }));
    for (const { gpu, fault } of options.saved) this.#entries.set(gpu.uuid, newEntry(gpu, fault));
  }

  /** The GPUs that we manage, lost ones included. Undefined until a driver has loaded. */
  get gpus(): readonly Device[] | undefined {
    return this.#gpus;
  }

  loaded(driver: Pick<LoadedDriver, 'gpus' | 'leftOut' | 'links' | 'numaNodes'>): void {
    this.#driver = driver;
    // A GPU that does not answer cannot give its UUID. While there is one, those that we miss count as lost.
    const unidentified = driver.leftOut.filter(({ uuid }) => uuid === undefined);
    for (const [uuid, entry] of this.#entries) {
      if (driver.gpus.some((gpu) => gpu.uuid === uuid)) continue;
      const slot = unidentified.find(({ index }) => index === entry.gpu.index) ?? unidentified[0];
      if (!slot || driver.leftOut.some((gpu) => gpu.uuid === uuid)) this.#entries.delete(uuid);
      else {
        // An error that all GPUs give alike says nothing about this one.
        const isGeneral = slot.cause === 'other' && driver.gpus.length === 0;
        this.#markUnhealthy(entry, firstOf(entry.fault, isGeneral ? unresponsive(slot.reason) : slot.reason));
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
    for (const sample of allFail ? samples.map(asUnresponsive) : samples) {
      const entry = this.#entries.get(sample.uuid);
      if (!entry) continue;
      const { fault, gpu } = entry;
      const computeMode = ('error' in sample ? undefined : sample.computeMode) ?? gpu.computeMode;
      if (computeMode !== gpu.computeMode) entry.gpu = { ...gpu, computeMode };
      this.#applySample(entry, sample);
      changed ||= entry.fault !== fault || entry.gpu !== gpu;
    }
    if (changed) this.#publish();
  }

  unanswered(problem: string): void {
    const error = unresponsive(problem);
    this.probed([...this.#entries.keys()].map((uuid) => ({ uuid, error, cause: 'stuck' })));
  }

  xid({ uuid, xid }: Xid): void {
    const entry = this.#entries.get(uuid);
    if (!entry || this.ignores(xid)) return;
    const before = entry.fault;
    this.#markUnhealthy(entry, firstOf(before, `the driver reported Xid ${xid}`));
    if (entry.fault !== before) this.#publish();
  }

  ignores(xid: number): boolean {
    return APPLICATION_XIDS.includes(xid) || this.#options.ignoredXids.includes(xid);
  }

  #applySample(entry: Entry, sample: GpuSample): void {
    if ('error' in sample) {
      entry.goodProbes = 0;
      const lasting = ++entry.failedProbes >= FAILED_PROBES_FOR_FAULT;
      if (sample.cause === 'lost' || lasting) this.#markUnhealthy(entry, firstOf(entry.fault, sample.error));
      return;
    }
    entry.failedProbes = 0;
    if (sample.defect !== null) return this.#markUnhealthy(entry, sample.defect);
    const { recoveryProbes, onFaultChange } = this.#options;
    const { fault } = entry;
    const needed = isUnresponsive(fault) ? PROBES_FOR_ANSWERING : recoveryProbes;
    if (fault === undefined || ++entry.goodProbes < needed) return;
    entry.fault = undefined;
    onFaultChange({ gpu: entry.gpu }, fault);
  }

  #markUnhealthy(entry: Entry, fault: string): void {
    entry.goodProbes = 0;
    const before = entry.fault;
    if (before === fault) return;
    entry.fault = fault;
    this.#options.onFaultChange({ gpu: entry.gpu, fault }, before);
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
    this.emit('change');
  }
}

/** An error that NVML gives for all GPUs says nothing about this one. */
function asUnresponsive(sample: GpuSample): GpuSample {
  return 'error' in sample && sample.cause === 'other'
    ? { ...sample, error: unresponsive(sample.error) }
    : sample;
}

/** One fault raises many errors, and the first says the most. Only unresponsiveness is replaced, since it clears sooner. */
function firstOf(known: string | undefined, next: string): string {
  return known === undefined || (isUnresponsive(known) && !isUnresponsive(next)) ? next : known;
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
