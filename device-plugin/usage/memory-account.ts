import { podLoad } from '../../shared/gpu/load.js';
import { type GpuCapacity, MEMORY_UNIT_BYTES, memoryUnits } from '../../shared/gpu/resources.js';
import { bytesBeyondOverhead, totalBytes } from '../enforcement/overuse.js';
import { sharedGrant } from '../model/allocation.js';
import type { OwnedProcess } from './usage.js';
import type { Share } from '../allocations/condition-events.js';

/** One reading of a GPU's memory. */
export interface MemoryUse {
  readonly usedBytes: number;
  /** Undefined if their containers are unknown. */
  readonly processes: readonly OwnedProcess[] | undefined;
  /** With unknown containers: what belonged to no booking when they were last known. */
  readonly lastForeignBytes?: number;
}

export interface PodMemory {
  readonly uid: string;
  readonly bookedBytes: number;
  readonly usedBytes: number;
}

/** Whose a GPU's memory is. */
export interface MemoryAccount {
  /** The pods that have booked some of it. */
  readonly pods: readonly PodMemory[];
  /** In use by none of them: by a process with no share, one that NVML does not list, or one that is exiting. */
  readonly foreignBytes: number;
  /** In use outside every booking: `foreignBytes`, and what pods hold above theirs. */
  readonly unbookedBytes: number;
  /** The part of that which is overuse beyond the driver's overhead. The watchdog is sure to take it back. */
  readonly overusedBytes: number;
}

export type Booker = Pick<Share, 'uid' | 'containers'>;

export const sumOf = <T>(items: readonly T[], amount: (item: T) => number): number =>
  items.reduce((sum, item) => sum + amount(item), 0);

/** Sets a reading against the bookings. A pod counts as one, since an init container and its successor share a booking. */
export function accountFor(uuid: string, use: MemoryUse, bookers: readonly Booker[]): MemoryAccount {
  let unlistedBytes = Math.max(0, use.usedBytes - totalBytes(use.processes ?? []));
  const pods = bookers.flatMap(({ uid, containers }) => {
    const { core, memoryBytes: bookedBytes } = podLoad(containers, uuid);
    if (core === 0) return [];
    const own = (use.processes ?? []).filter(({ container }) => container?.podUid === uid);
    // A process that NVML lists with no size is taken to hold what no other does, up to its booking.
    const unsized = own.some(({ memoryBytes }) => memoryBytes === 0);
    const guessedBytes = unsized ? Math.min(unlistedBytes, Math.max(0, bookedBytes - totalBytes(own))) : 0;
    unlistedBytes -= guessedBytes;
    const usedBytes = totalBytes(own) + guessedBytes;
    const overused = sumOf(containers, (each) => {
      const grant = sharedGrant(each);
      const processes = own.filter(({ container }) => container?.name === each.name);
      return grant?.uuid === uuid ? bytesBeyondOverhead(grant, { processes, bypassing: [] }) : 0;
    });
    const excessBytes = Math.max(0, usedBytes - bookedBytes);
    return { uid, bookedBytes, usedBytes, excessBytes, overusedBytes: Math.min(overused, excessBytes) };
  });
  // With unknown containers, whatever the bookings could explain is put down to them.
  const foreignBytes = use.processes
    ? Math.max(0, use.usedBytes - sumOf(pods, (pod) => pod.usedBytes))
    : Math.max(
        use.usedBytes - sumOf(pods, (pod) => pod.bookedBytes),
        Math.min(use.usedBytes, use.lastForeignBytes ?? 0),
      );
  return {
    pods,
    foreignBytes,
    unbookedBytes: foreignBytes + sumOf(pods, (pod) => pod.excessBytes),
    overusedBytes: sumOf(pods, (pod) => pod.overusedBytes),
  };
}

/**
 * What unbooked use takes from a GPU's capacity, once it has filled the headroom. It is rounded so that whole units
 * remain: no share notices that, and the NodeReport changes less often.
 */
export function occupiedBytes(gpu: GpuCapacity, unbookedBytes: number, headroomBytes: number): number {
  if (unbookedBytes <= headroomBytes) return 0;
  const left = Math.max(0, gpu.memoryBytes + headroomBytes - unbookedBytes);
  return gpu.memoryBytes - memoryUnits(left) * MEMORY_UNIT_BYTES;
}
