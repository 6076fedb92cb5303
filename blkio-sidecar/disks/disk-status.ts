import * as z from 'zod';
import { IO_KEYS } from '../../shared/cgroup/io-throttle.js';
import { LIMIT_STATES } from '../../shared/service/limit-state.js';

/** A disk with reservations, in `ration status -o json`. */
export const reservedDiskSchema = z.object({
  /** As `major:minor`. */
  device: z.string(),
  name: z.string(),
  state: z.enum(LIMIT_STATES),
  reason: z.string(),
  message: z.string(),
  /** What the kernel is told that the disk can do, in bytes or operations a second. */
  capacity: z.partialRecord(z.enum(IO_KEYS), z.number()),
  /** The part of the disk that its reservations take, and the most that they may. */
  reserved: z.number(),
  reservable: z.number(),
  notes: z.array(z.string()),
});

export type ReservedDisk = z.infer<typeof reservedDiskSchema>;
