import * as z from 'zod';
import { IO_KEYS } from '../../shared/cgroup/io-throttle.js';
import { hooksStatusSchema } from '../../shared/hooks/hooks-status.js';
import { LIMIT_STATES } from '../../shared/service/limit-state.js';
import { reservedDiskSchema } from '../disks/disk-status.js';

const condition = z.object({ state: z.enum(LIMIT_STATES), reason: z.string(), message: z.string() });
/** Decimal digits, or `unlimited`. A JSON number would lose the largest. */
const amount = z.string().regex(/^(\d+|unlimited)$/);

const limitStatus = condition.extend({
  key: z.enum(IO_KEYS),
  /** What this volume's annotations come to. */
  wanted: amount,
  /** What the kernel holds: the sum of the pod's shares, or else the weakest of its cgroups. `null` if unread. */
  actual: amount.nullable(),
  source: z.string(),
  /** Where several cgroups or devices divide the limit or its ceiling: this pod's parts, which follow demand. */
  shares: z.array(z.object({ cgroup: z.string(), device: z.string(), actual: amount.nullable() })).optional(),
});

const volumeStatus = condition.extend({
  name: z.string(),
  claim: z.string().nullable(),
  driver: z.string().nullable(),
  devices: z.array(z.string()),
  notes: z.array(z.string()),
  /** The ways in which IO gets past limits that are applied. */
  escapes: z.array(z.object({ reason: z.string(), message: z.string() })).optional(),
  limits: z.array(limitStatus),
});

const reservationStatus = condition.extend({
  volume: z.string(),
  key: z.enum(IO_KEYS),
  /** What the annotation asks for. */
  wanted: amount,
  /** What is in force. */
  actual: amount,
  source: z.string(),
  /** The physical disks under the volume. */
  disks: z.array(z.string()),
});

const podStatus = z.object({
  namespace: z.string(),
  name: z.string(),
  uid: z.string(),
  cgroups: z.array(z.string()),
  volumes: z.array(volumeStatus),
  reservations: z.array(reservationStatus).optional(),
  /** Bad annotations, and limits that have no volume to go to. */
  problems: z.array(condition),
});

/** The sidecar's part of `ration status -o json`. */
export const blkioStatusSchema = z.object({
  cgroupVersion: z.number().nullable(),
  drivers: z.array(z.string()),
  caveats: z.array(z.string()),
  hooks: hooksStatusSchema,
  pods: z.array(podStatus),
  reservedDisks: z.array(reservedDiskSchema).optional(),
});

export type LimitStatus = z.infer<typeof limitStatus>;
export type VolumeStatus = z.infer<typeof volumeStatus>;
export type ReservationStatus = z.infer<typeof reservationStatus>;
export type PodStatus = z.infer<typeof podStatus>;
export type BlkioStatus = z.infer<typeof blkioStatusSchema>;

export const V1_CAVEATS = ['cgroup v1 does not limit buffered writes, only direct and synchronous ones'];
