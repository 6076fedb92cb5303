import * as z from 'zod';

/** Each for one second. */
const rates = z.object({
  readBytes: z.number(),
  writeBytes: z.number(),
  reads: z.number(),
  writes: z.number(),
});

const diskUsage = z.object({
  /** One physical disk as `major:minor`, or all those that a volume spans. */
  devices: z.array(z.string()),
  names: z.array(z.string()),
  /** By the disk's own count, which includes the node's services. */
  total: rates,
  /** The busiest pods, the busiest first. */
  users: z.array(z.object({ namespace: z.string(), name: z.string(), volumes: z.array(z.string()), rates })),
});

/** The key `usage` of the sidecar's part of `ration status -o json`. It is absent with `--io-usage=false`. */
export const usageStatusSchema = z.object({
  /** The time that the rates cover. `null` if there is no recent sample to compare with: ask again in a second. */
  seconds: z.number().nullable(),
  disks: z.array(diskUsage),
});

export type DiskUsage = z.infer<typeof diskUsage>;
export type UsageStatus = z.infer<typeof usageStatusSchema>;

/** The usage in an agent's status, if it has any. */
export function usageIn(status: unknown): UsageStatus | undefined {
  return z.object({ usage: usageStatusSchema }).safeParse(status).data?.usage;
}
