import { EventEmitter } from 'node:events';
import type { GpuCapacity } from '../../shared/gpu/resources.js';
import type { Devices } from '../devices/devices.js';
import type { PodAllocations } from '../model/allocation.js';
import type { Usage } from './usage.js';
import type { PodStatuses } from '../model/pod-status.js';
import { accountFor, type MemoryAccount, type MemoryUse, occupiedBytes, sumOf } from './memory-account.js';

/** An idle GPU shows a few MiB in use. This much is overlooked even with no headroom; it is less than any context. */
const IDLE_BYTES = 128 * 2 ** 20;

export interface MemoryTrackerOptions {
  devices: Pick<Devices, 'snapshot'>;
  statuses: Pick<PodStatuses, 'all' | 'setMemoryShortfall' | 'hasEnded'>;
  readUsage: () => Promise<Usage>;
  headroomBytes: number;
  /** Whether the watchdog ends overuse that is in an allocation's way. */
  reclaims: boolean;
}

/** How much of a GPU a new pod cannot have beside `pods`, with overuse left in place or taken back. */
export type Occupancy = (
  gpu: GpuCapacity,
  pods: readonly PodAllocations[],
  overuse: 'stays' | 'ends',
) => number;

interface Tracked {
  readonly use: MemoryUse;
  readonly account: MemoryAccount;
  /** The lesser of two readings, since a process that is starting or exiting belongs to nobody for a moment. */
  readonly foreignBytes: number;
  readonly occupiedBytes: number;
  /** By how much the GPU falls short of its allocations. */
  readonly missingBytes: number;
  /** The UIDs of the pods that are short of memory. */
  readonly short: ReadonlySet<string>;
}

/** Follows the memory that is in use outside every allocation, and reports the pods whose memory it takes. `change` is emitted when `occupiedOf` has changed for a GPU. */
export class MemoryTracker extends EventEmitter<{ change: [] }> {
  readonly #options: MemoryTrackerOptions;
  readonly #gpus = new Map<string, Tracked>();
  readonly #headroomBytes: number;

  constructor(options: MemoryTrackerOptions) {
    super();
    this.#options = options;
    this.#headroomBytes = Math.max(options.headroomBytes, IDLE_BYTES);
  }

  /** The memory of a GPU that is allocated to no pod, but that a new pod cannot have. */
  occupiedOf(uuid: string): number {
    return this.#gpus.get(uuid)?.occupiedBytes ?? 0;
  }

  /** What a GPU has for its pods together, after the memory that is lastingly foreign, up to `foreignBytes`. */
  roomOf(uuid: string, foreignBytes: number): number {
    const size = this.#gpuOf(uuid)?.memoryBytes ?? Infinity;
    return size + this.#headroomBytes - Math.min(foreignBytes, this.#gpus.get(uuid)?.foreignBytes ?? 0);
  }

  /** Why a pod cannot count on the memory that it is allocated. It names no other pod. */
  #shortfallOf(uid: string): string | undefined {
    for (const [uuid, { short, missingBytes }] of this.#gpus) {
      if (!short.has(uid)) continue;
      const mib = Math.ceil(missingBytes / 2 ** 20);
      return `${uuid} has ${mib} MiB less than its pods were granted, as other processes hold memory outside any share; CUDA allocations may fail below the share. \`ration status\` on the node lists them`;
    }
    return undefined;
  }

  /** Reads the GPUs afresh, for a placement. The last reading serves for one that does not answer. */
  async occupancy(): Promise<Occupancy> {
    const usage = await this.#options.readUsage();
    return (gpu, pods, overuse) => {
      const found = usage(gpu.uuid);
      const now =
        'error' in found
          ? found.reading && { usedBytes: found.reading.usedBytes, processes: undefined }
          : found;
      const use = now ? this.#withLastKnown(gpu.uuid, now) : this.#gpus.get(gpu.uuid)?.use;
      if (!use) return 0;
      const account = accountFor(gpu.uuid, use, pods);
      const bytes = overuse === 'ends' ? this.#unreclaimable(account) : account.unallocatedBytes;
      return occupiedBytes(gpu, bytes, this.#headroomBytes);
    };
  }

  /** Takes one period's reading of a GPU. */
  record(uuid: string, reading: MemoryUse): void {
    const { statuses } = this.#options;
    const gpu = this.#gpuOf(uuid);
    // No memory is allocated of a GPU that has no size.
    if (!gpu?.memoryBytes) return;
    const before = this.#gpus.get(uuid);
    const use = this.#withLastKnown(uuid, reading);
    const account = accountFor(uuid, use, statuses.all);
    const lasting = (amount: (each: MemoryAccount) => number): number =>
      before ? Math.min(amount(before.account), amount(account)) : 0;

    const live = account.pods.filter(({ uid }) => !statuses.hasEnded(uid));
    const wanted = sumOf(account.pods, (pod) =>
      live.includes(pod) ? pod.allocatedBytes : Math.min(pod.allocatedBytes, pod.usedBytes),
    );
    const missingBytes =
      wanted + lasting((each) => each.unallocatedBytes) - gpu.memoryBytes - this.#headroomBytes;
    // A pod stays short until the GPU has room for all, or one that works at its cap would get an Event each period.
    const short = live.filter(
      ({ uid, allocatedBytes, usedBytes }) =>
        missingBytes > 0 && (usedBytes < allocatedBytes || before?.short.has(uid)),
    );
    const occupied = occupiedBytes(
      gpu,
      lasting((each) => this.#unreclaimable(each)),
      this.#headroomBytes,
    );
    this.#gpus.set(uuid, {
      use,
      account,
      foreignBytes: lasting((each) => each.foreignBytes),
      occupiedBytes: occupied,
      missingBytes,
      short: new Set(short.map(({ uid }) => uid)),
    });

    for (const { uid } of account.pods) statuses.setMemoryShortfall(uid, this.#shortfallOf(uid));
    if (occupied !== (before?.occupiedBytes ?? 0)) this.emit('change');
  }

  #unreclaimable({ unallocatedBytes, overusedBytes }: MemoryAccount): number {
    return this.#options.reclaims ? unallocatedBytes - overusedBytes : unallocatedBytes;
  }

  #withLastKnown(uuid: string, use: MemoryUse): MemoryUse {
    const last = this.#gpus.get(uuid);
    if (use.processes || !last) return use;
    return {
      ...use,
      lastForeignBytes: last.use.processes ? last.foreignBytes : (last.use.lastForeignBytes ?? 0),
    };
  }

  #gpuOf(uuid: string): GpuCapacity | undefined {
    return this.#options.devices.snapshot.gpus?.find((gpu) => gpu.uuid === uuid);
  }
}
