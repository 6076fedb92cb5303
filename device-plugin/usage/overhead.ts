import type { Grant } from '../../shared/gpu/grant.js';
import type { GpuProcess } from '../devices/nvml-messages.js';

/**
 * What the driver may take for a process without an allocation that the stand-in could refuse: the modules of cuDNN
 * and cuBLAS are hundreds of MiB, and each KiB of a kernel's stack is 264 MiB of local memory on an H100.
 */
const OVERHEAD_PER_PROCESS_BYTES = 768 * 2 ** 20;
/** Neighbours bear the overhead, so more processes do not earn more than this. */
const MAX_OVERHEAD_BYTES = 2 * 2 ** 30;

/** One container's processes on a GPU. */
export interface Processes<P extends GpuProcess = GpuProcess> {
  readonly processes: readonly P[];
  /** Those of them that are known not to go through the stand-in. */
  readonly bypassing: readonly P[];
}

export function totalBytes(processes: readonly GpuProcess[]): number {
  return processes.reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
}

/** How far above its share a container may be. Only what its processes hold under the stand-in can be overhead. */
export function overheadAllowance({ processes, bypassing }: Processes): number {
  const bytes = processes
    .filter(({ pid }) => !bypassing.some((each) => each.pid === pid))
    .reduce((sum, { memoryBytes }) => sum + Math.min(memoryBytes, OVERHEAD_PER_PROCESS_BYTES), 0);
  return Math.min(bytes, MAX_OVERHEAD_BYTES);
}

/**
 * What a container holds above its share and all the overhead that it could have. If the stand-in caps each of its
 * processes, the excess is the driver's doing, such as a kernel's large stack, and it gets the most.
 */
export function bytesBeyondOverhead(
  share: Pick<Grant, 'memoryBytes'>,
  { processes, bypassing }: Processes,
): number {
  const overhead =
    bypassing.length > 0 ? overheadAllowance({ processes, bypassing: [] }) : MAX_OVERHEAD_BYTES;
  return Math.max(0, totalBytes(processes) - share.memoryBytes - overhead);
}
