import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { IO_KEYS } from '../../shared/cgroup/index.js';
import type { CheckpointFormat } from '../../shared/checkpoint/index.js';

const rates = z.partialRecord(z.enum(IO_KEYS), z.number().positive());
const fields = z.record(z.string(), z.string());

const reservation = z.object({
  /** The instance name of the sidecar that manages the volume. */
  owner: z.string(),
  uid: z.string(),
  /** The pod's cgroup, from the root of the tree. */
  cgroup: z.string(),
  volume: z.string(),
  key: z.enum(IO_KEYS),
  /** As `major:minor`. Empty while they are unknown, as after a reboot. */
  disks: z.array(z.string()),
  wanted: z.number(),
  /** What it has been granted: 0 while it waits, and the old value while a raise does. */
  held: z.number(),
  classCapacity: rates,
  /** From its sidecar's `--disk-capacity`. */
  flagCapacity: rates,
});

const ownedDisk = z.object({
  device: z.string(),
  /** The cgroups above the pods that have had a reservation on it. */
  folders: z.array(z.string()),
  /** What to write when its last reservation goes. */
  found: z.object({
    model: fields,
    qos: fields,
    weights: z.array(z.object({ cgroup: z.string(), weight: z.number() })),
  }),
});

const diskState = z.object({
  /** `null` in a file that was never written. */
  bootId: z.string().nullable(),
  /** Those granted earlier come first, and so do those that have waited longer. */
  reservations: z.array(reservation),
  /** The disks whose io.cost we may have written. */
  disks: z.array(ownedDisk),
});

/** Bytes or operations a second. */
export type Rates = z.infer<typeof rates>;
export type Reservation = z.infer<typeof reservation>;
export type OwnedDisk = z.infer<typeof ownedDisk>;
export type DiskState = z.infer<typeof diskState>;

export const DISK_STATE_FORMAT: CheckpointFormat<DiskState> = {
  kind: 'disks',
  version: 1,
  schema: diskState,
  fresh: () => ({ bootId: null, reservations: [], disks: [] }),
};

/** One file for all sidecars of a node, since volumes of different drivers may lie on one disk. */
export function diskStatePath(stateDir: string): string {
  return join(stateDir, 'disks.state');
}

export function reservationId({ uid, volume, key }: Pick<Reservation, 'uid' | 'volume' | 'key'>): string {
  return `${uid}/${volume}/${key}`;
}

/** The state once the kernel holds nothing of it. The reservations keep their order. */
export function withoutDisks(state: DiskState): DiskState {
  return { ...state, disks: [], reservations: state.reservations.map((each) => ({ ...each, disks: [] })) };
}

/** A reboot clears io.cost, and may give a disk's number to another. */
export async function forThisBoot(state: DiskState, procRoot: string): Promise<DiskState> {
  const bootId = (await readFile(join(procRoot, 'sys/kernel/random/boot_id'), 'utf8')).trim();
  return state.bootId === bootId ? state : { ...withoutDisks(state), bootId };
}
