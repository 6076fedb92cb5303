import { EventEmitter } from 'node:events';
import type { Peer } from '../../shared/gpu/connection.js';
import type { Device } from '../model/device.js';
import type { DriverObserver, LoadedDriver } from './driver.js';
import { type GpuSelection, isSelected } from './gpu-selection.js';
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
/** A fault this soon after a recovery is a relapse, which doubles the wait. */
const RELAPSE_MS = 3_600_000;
const MAX_RELAPSES = 6;
const GONE_FAULT = 'it is missing, as the driver no longer lists it';

const unresponsive = (cause: string): string => `${STUCK_REASON}: ${cause}`;

/** Whether a GPU's only fault is that it does not answer. The cause may be the driver's, or ours. */
export function isUnresponsive(fault: string | undefined): boolean {
  return fault?.startsWith(STUCK_REASON) ?? false;
}

/** Whether a fault is the GPU's own, and not an outage of NVML. */
export function isOwn(fault: string | undefined): boolean {
  return fault !== undefined && !fault.startsWith(unresponsive(''));
}

export interface KnownGpu {
  readonly gpu: Gpu;
  /** Why it is unhealthy. */
  readonly fault?: string | undefined;
  /** How many times in a row it has failed soon after a recovery. */
  readonly relapses?: number | undefined;
  /** When it last recovered, in milliseconds since 1970. */
  readonly recoveredAt?: number | undefined;
}

/** A GPU has a new fault, or none any more. */
export interface FaultChange {
  readonly gpu: Gpu;
  readonly fault: string | undefined;
  readonly faultBefore: string | undefined;
  /** By how much its wait is longer than after a first fault. */
  readonly waitFactor: number;
  readonly isGone: boolean;
  readonly isSelected: boolean;
}

/**
 * How NVML stood to a GPU when it was last loaded. It is `silent` if a GPU that gave no UUID may be this one, and
 * `released` if NVML was told to leave it alone.
 */
type NvmlLink = 'unknown' | 'attached' | 'released' | 'silent' | 'gone';

export interface GpuState extends Device {
  readonly link: NvmlLink;
  /** Whether `index` is still NVML's for it. */
  readonly hasIndex: boolean;
  /** Whether no process is on it, as far as NVML can tell. */
  readonly isIdle: boolean;
}

export interface HealthOptions {
  /** The GPUs as an earlier run left them. */
  saved: readonly KnownGpu[];
  selection?: GpuSelection | undefined;
  ignoredXids: readonly number[];
  /** The good probes in a row after which a GPU returns. Time in which NVML is away thus counts for nothing. */
  recoveryProbes: number;
  onFaultChange: (change: FaultChange) => void;
  now?: () => number;
}

interface Entry {
  gpu: Gpu;
  numaNode: number | undefined;
  link: NvmlLink;
  hasIndex: boolean;
  isLost: boolean;
  /** Undefined until it has been probed. */
  hasProcesses: boolean | undefined;
  fault: string | undefined;
  relapses: number;
  recoveredAt: number | undefined;
  failedProbes: number;
  goodProbes: number;
}

type Loaded = Pick<LoadedDriver, 'gpus' | 'leftOut' | 'links' | 'numaNodes' | 'unselected'>;

/** Decides, from what the driver reports, which GPUs are fit for use. `change` is emitted when `states` has changed. */
export class GpuHealth extends EventEmitter<{ change: [] }> implements DriverObserver {
  readonly #options: HealthOptions;
  readonly #entries = new Map<string, Entry>();
  #driver: Loaded | undefined;

  constructor(options: HealthOptions) {
    super();
    this.#options = options;
    for (const known of options.saved) this.#entries.set(known.gpu.uuid, newEntry(known));
  }

  get isLoaded(): boolean {
    return this.#driver !== undefined;
  }

  /** How many GPUs NVML counts. */
  get gpuCount(): number {
    return this.#driver ? this.#driver.gpus.length + this.#driver.leftOut.length : 0;
  }

  /** Every GPU that the node has or had. Until a driver has loaded, they are as an earlier run left them. */
  get states(): GpuState[] {
    return [...this.#entries.values()]
      .map((entry) => this.#stateOf(entry))
      .sort((a, b) => a.index - b.index || Number(b.hasIndex) - Number(a.hasIndex));
  }

  /** What the next run needs of these GPUs. */
  known(gpus: readonly Pick<Gpu, 'uuid'>[]): KnownGpu[] {
    return gpus
      .flatMap(({ uuid }) => this.#entries.get(uuid) ?? [])
      .map(({ gpu, fault, relapses, recoveredAt }) => ({
        gpu,
        fault,
        relapses: relapses || undefined,
        recoveredAt,
      }));
  }

  /** The GPU is unknown again until the driver lists it. It emits no `change`. */
  forget(uuid: string): void {
    this.#entries.delete(uuid);
  }

  missesGpu(): boolean {
    return [...this.#entries.values()].some(({ link }) => link === 'gone');
  }

  loaded(driver: Loaded): void {
    this.#driver = driver;
    const attached = [...driver.gpus, ...driver.unselected];
    for (const [uuid, entry] of this.#entries) {
      if (attached.some((gpu) => gpu.uuid === uuid)) continue;
      const leftOut = driver.leftOut.find((gpu) => gpu.uuid === uuid);
      if (!leftOut) this.#markMissing(entry, driver);
      else if (leftOut.released)
        Object.assign(entry, { link: 'released', hasIndex: true } satisfies Partial<Entry>);
      else this.#entries.delete(uuid);
    }
    for (const gpu of attached) {
      const known = this.#entries.get(gpu.uuid) ?? newEntry({ gpu });
      // One that has been serviced keeps its fault until it has probed healthy, but starts with a clean record.
      const entry = known.link === 'released' ? newEntry({ gpu, fault: known.fault }) : known;
      const numaNode = driver.numaNodes.get(gpu.uuid);
      this.#entries.set(gpu.uuid, {
        ...entry,
        gpu,
        numaNode,
        link: 'attached',
        hasIndex: true,
        isLost: false,
      });
    }
    this.emit('change');
  }

  probed(samples: readonly GpuSample[]): void {
    let changed = false;
    const allFail = samples.every((sample) => 'error' in sample);
    for (const sample of allFail ? samples.map(asUnresponsive) : samples) {
      const entry = this.#entries.get(sample.uuid);
      if (!entry || entry.link === 'released' || entry.link === 'gone') continue;
      const before = { ...entry };
      const { gpu } = entry;
      const computeMode = ('error' in sample ? undefined : sample.computeMode) ?? gpu.computeMode;
      if (computeMode !== gpu.computeMode) entry.gpu = { ...gpu, computeMode };
      entry.hasProcesses = 'processes' in sample && sample.processes.length > 0;
      entry.isLost = 'error' in sample && (entry.isLost || sample.cause === 'lost');
      this.#applySample(entry, sample);
      changed ||= (['fault', 'gpu', 'hasProcesses', 'isLost'] as const).some(
        (key) => entry[key] !== before[key],
      );
    }
    if (changed) this.emit('change');
  }

  /** The problem may be only that `--gpus` names no GPU, so the GPUs that it leaves out are not blamed. */
  unanswered(problem: string): void {
    const error = unresponsive(problem);
    const selected = [...this.#entries.values()].filter((entry) => this.#isSelected(entry));
    this.probed(selected.map(({ gpu: { uuid } }) => ({ uuid, error, cause: 'stuck' })));
  }

  xid({ uuid, xid }: Xid): void {
    const entry = this.#entries.get(uuid);
    if (!entry || this.ignores(xid)) return;
    const before = entry.fault;
    this.#markUnhealthy(entry, firstOf(before, `the driver reported Xid ${xid}`));
    if (entry.fault !== before) this.emit('change');
  }

  ignores(xid: number): boolean {
    return APPLICATION_XIDS.includes(xid) || this.#options.ignoredXids.includes(xid);
  }

  /** A GPU that does not answer cannot give its UUID. While there is such a one, it may be any that we miss. */
  #markMissing(entry: Entry, { gpus, leftOut }: Loaded): void {
    const unidentified = entry.link === 'gone' ? [] : leftOut.filter(({ uuid }) => uuid === undefined);
    const slot = unidentified.find(({ index }) => index === entry.gpu.index) ?? unidentified[0];
    entry.link = slot ? 'silent' : 'gone';
    entry.hasIndex = slot?.index === entry.gpu.index;
    entry.isLost = slot?.cause === 'lost';
    if (!slot) return this.#markUnhealthy(entry, GONE_FAULT);
    // An error that all GPUs give alike says nothing about this one.
    const isGeneral = slot.cause === 'other' && gpus.length === 0;
    this.#markUnhealthy(entry, firstOf(entry.fault, isGeneral ? unresponsive(slot.reason) : slot.reason));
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
    const { fault } = entry;
    const usual = isUnresponsive(fault) ? PROBES_FOR_ANSWERING : this.#options.recoveryProbes;
    // The wait is the time between the probes, of which the first may come right after the fault.
    if (fault === undefined || entry.goodProbes++ < (usual - 1) * waitFactorOf(entry, fault)) return;
    entry.fault = undefined;
    if (isOwn(fault)) entry.recoveredAt = this.#now();
    this.#announce(entry, fault);
  }

  #markUnhealthy(entry: Entry, fault: string): void {
    entry.goodProbes = 0;
    const before = entry.fault;
    if (before === fault) return;
    entry.fault = fault;
    if (isOwn(fault) && !isOwn(before)) {
      const isRelapse = entry.recoveredAt !== undefined && this.#now() - entry.recoveredAt < RELAPSE_MS;
      entry.relapses = isRelapse ? Math.min(entry.relapses + 1, MAX_RELAPSES) : 0;
    }
    this.#announce(entry, before);
  }

  #announce(entry: Entry, faultBefore: string | undefined): void {
    const { gpu, fault, link } = entry;
    this.#options.onFaultChange({
      ...{ gpu, fault, faultBefore },
      waitFactor: waitFactorOf(entry, fault ?? faultBefore),
      isGone: link === 'gone',
      isSelected: this.#isSelected(entry),
    });
  }

  #now(): number {
    return (this.#options.now ?? Date.now)();
  }

  #isSelected({ gpu }: Entry): boolean {
    return isSelected(gpu, this.#options.selection);
  }

  #stateOf(entry: Entry): GpuState {
    const { gpu, numaNode, link, hasIndex, isLost, hasProcesses, fault } = entry;
    const selected = this.#isSelected(entry);
    return {
      ...gpu,
      ...{ numaNode, link, hasIndex, fault },
      peers: peersOf(gpu.uuid, this.#driver?.links ?? []),
      absence: link === 'gone' ? 'gone' : isLost ? 'lost' : undefined,
      restriction: selected ? restrictionOf(gpu) : 'LeftOut',
      // One that --gpus leaves out is probed only while it has pods.
      isIdle: link !== 'attached' || !selected || hasProcesses === false,
    };
  }
}

function waitFactorOf({ relapses }: Entry, fault: string | undefined): number {
  return isOwn(fault) ? 2 ** relapses : 1;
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

function newEntry({ gpu, fault, relapses = 0, recoveredAt }: KnownGpu): Entry {
  return {
    ...{ gpu, fault, relapses, recoveredAt },
    ...{ numaNode: undefined, hasIndex: false, isLost: false, hasProcesses: undefined },
    link: 'unknown',
    failedProbes: 0,
    goodProbes: 0,
  };
}

function peersOf(uuid: string, links: readonly Link[]): Map<string, Peer> {
  return new Map(
    links
      .filter(({ between }) => between.includes(uuid))
      .map(({ between: [one, other], ...peer }) => [one === uuid ? other : one, peer]),
  );
}
