import * as z from 'zod';

/** What the agent asks of its NVML process. */
export type NvmlRequest =
  | { call: 'inventory'; perGpuTimeoutMs: number; released: Released | undefined }
  | { call: 'watch'; uuids: string[] }
  | { call: 'sample'; uuids: string[]; perGpuTimeoutMs: number; busySinceMs: number | undefined }
  | { call: 'limit'; limit: MemoryLimit; perGpuTimeoutMs: number };

/** The most that the processes of a cgroup may hold of a GPU's memory. */
export interface MemoryLimit {
  uuid: string;
  cgroupDir: string;
  /** Null for no limit. */
  bytes: number | null;
}

/** GPUs that NVML must not attach to. Only their indexes tell them apart then, which hold while it counts `gpuCount`. */
export const released = z.object({
  gpus: z.array(z.object({ index: z.int(), uuid: z.string() })),
  gpuCount: z.int(),
});
export type Released = z.infer<typeof released>;

export interface NvmlCall {
  id: number;
  request: NvmlRequest;
}

const xid = z.object({ uuid: z.string(), xid: z.number() });
export type Xid = z.infer<typeof xid>;

/** What the process sends: replies, in any order, and Xid errors. */
export const nvmlMessage = z.union([
  xid,
  z.object({ id: z.int(), error: z.string() }),
  z.object({ id: z.int(), value: z.unknown() }),
]);
export type NvmlMessage = z.infer<typeof nvmlMessage>;

export const gpu = z.object({
  /** NVML's number for it, as `nvidia-smi` shows on the node. */
  index: z.int(),
  uuid: z.string(),
  model: z.string(),
  /** NVML's nvmlBrandType_t, such as 2 for Tesla, 5 for GeForce and 14 for NVIDIA. Absent if it cannot tell. */
  brand: z.int().optional(),
  /** The N of /dev/nvidiaN. */
  minor: z.int(),
  busId: z.string(),
  /** Its memory, less what the driver reserves. 0 for an integrated GPU, such as a GB10, which reports none. */
  memoryBytes: z.number(),
  reservedBytes: z.number(),
  /** NVML's nvmlComputeMode_t. Absent if it cannot tell. */
  computeMode: z.int().optional(),
});
export type Gpu = z.infer<typeof gpu>;

const link = z.object({
  between: z.tuple([z.string(), z.string()]),
  nvLinks: z.int(),
  /** NVML's topology level, from 0 for one board and 10 for one PCIe switch to 50 for two NUMA nodes. */
  pcieDistance: z.int().nullable(),
});
export type Link = z.infer<typeof link>;

/** Why a GPU gave no answer. */
const cause = z.enum(['lost', 'stuck', 'other']);

export const inventory = z.object({
  driverVersion: z.string(),
  gpus: z.array(gpu),
  /** Those without a UUID did not answer, and have a cause. */
  leftOut: z.array(
    z.object({
      index: z.int(),
      uuid: z.string().optional(),
      reason: z.string(),
      cause: cause.optional(),
      released: z.literal(true).optional(),
    }),
  ),
  links: z.array(link),
});
export type Inventory = z.infer<typeof inventory>;

export const unwatched = z.array(z.object({ uuid: z.string(), reason: z.string() }));
export type Unwatched = z.infer<typeof unwatched>[number];

const gpuProcess = z.object({ pid: z.int(), memoryBytes: z.number() });
export type GpuProcess = z.infer<typeof gpuProcess>;

/** Null stands for what this GPU or driver cannot tell. */
const reading = z.object({
  uuid: z.string(),
  usedBytes: z.number(),
  processes: z.array(gpuProcess),
  /** The processes that ran kernels since `busySinceMs`, if that was given. */
  busy: z.array(z.object({ pid: z.int(), percent: z.number() })).nullable(),
  utilizationPercent: z.number().nullable(),
  temperatureCelsius: z.number().nullable(),
  powerWatts: z.number().nullable(),
  computeMode: z.int().nullable(),
  /** Why it must not be used, although it answers. */
  defect: z.string().nullable(),
});
export type GpuReading = z.infer<typeof reading>;

export const samples = z.array(z.union([z.object({ uuid: z.string(), error: z.string(), cause }), reading]));
export type GpuSample = z.infer<typeof samples>[number];

/** Without an error, the limit has been read back. `changed` says whether it was another before. */
export const memoryLimitResult = z.union([
  z.object({ error: z.string(), cause }),
  z.object({ changed: z.boolean() }),
]);
export type MemoryLimitResult = z.infer<typeof memoryLimitResult>;
