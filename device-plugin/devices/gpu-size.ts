import { totalmem } from 'node:os';
import type { Gpu } from './nvml-messages.js';

export interface SizeOptions {
  /** Kept free on each GPU, beside what the driver reserves. */
  headroomBytes?: number | undefined;
  /** The size of each GPU that reports none. */
  integratedBytes?: number | undefined;
}

/** The flags need not suit a GPU that `--gpus` leaves out. */
export function sizedIfPossible(gpu: Gpu, options: SizeOptions): Gpu {
  return gpu.memoryBytes > (options.headroomBytes ?? 0) ? sized(gpu, options) : gpu;
}

/** The GPU with the memory that pods may have. */
export function sized(gpu: Gpu, { headroomBytes = 0, integratedBytes = 0 }: SizeOptions): Gpu {
  if (gpu.memoryBytes === 0 && integratedBytes > totalmem()) {
    const total = Math.floor(totalmem() / 2 ** 20);
    throw new Error(`--integrated-gpu-memory is more than the node's ${total}Mi of memory; lower it`);
  }
  const bytes = gpu.memoryBytes || integratedBytes;
  if (bytes === 0) return gpu;
  if (headroomBytes >= bytes) throw new Error(`--headroom leaves nothing of GPU ${gpu.index}; lower it`);
  return { ...gpu, memoryBytes: bytes - headroomBytes, reservedBytes: gpu.reservedBytes + headroomBytes };
}
