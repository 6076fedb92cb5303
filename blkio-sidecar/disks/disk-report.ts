import { IO_KEYS } from '../../shared/cgroup/index.js';
import { type Condition, pending } from '../model/condition.js';
import type { ReservationResult } from '../model/reservation.js';
import { type CostModel, RESERVABLE, USABLE } from './cost-model.js';
import type { DiskPass } from './disk-pass.js';
import { type Reservation, reservationId } from './disk-state.js';
import type { ReservedDisk } from './disk-status.js';
import type { ResolvedPod } from './resolved-pod.js';

export const TOO_HIGH = 'CapacityTooHigh';
const APPLIED: Condition = { state: 'applied', reason: 'Applied', message: '' };

/** A pass, and for each disk whose capacity is too high the part of it that the disk delivers. */
export interface CheckedPass extends DiskPass {
  delivered: ReadonlyMap<string, number>;
}

/** What a request holds in the kernel, and why that is not all it wants. */
export function reportRequest(
  pass: CheckedPass,
  request: Omit<Reservation, 'owner' | 'held'>,
): ReservationResult & { held: bigint } {
  const id = reservationId(request);
  const { wanted, held = 0, disks = [] } = pass.reservations.find((each) => reservationId(each) === id) ?? {};
  const isInKernel = disks.length > 0 && disks.every((device) => pass.applied.has(device));
  const isSaved = isInKernel && wanted === request.wanted && String(disks) === String(request.disks);
  const condition =
    pass.unsaved !== undefined && !isSaved
      ? pending('StateNotSaved', pass.unsaved)
      : (pass.conditions.get(id) ?? disks.map((device) => conditionOf(pass, device)).find(Boolean));
  const { volume, key } = request;
  return {
    volume,
    key,
    disks: request.disks,
    held: BigInt(isInKernel ? held : 0),
    ...(condition && { condition }),
  };
}

export function reportRefusal({
  request,
  condition,
}: ResolvedPod['refused'][number]): ReservationResult & { held: bigint } {
  return { volume: request.volume, key: request.key, disks: [], held: 0n, condition };
}

export function reportDisks(pass: CheckedPass, nameOf: (device: string) => string): ReservedDisk[] {
  const shown = pass.state.disks.filter(({ device }) => pass.disks.has(device) || pass.failures.has(device));
  return shown.map(({ device }) => {
    const load = pass.disks.get(device);
    const reserved = [...(load?.fractions.values() ?? [])].reduce((sum, each) => sum + each, 0);
    return {
      ...{ device, name: nameOf(device) },
      ...(conditionOf(pass, device) ?? APPLIED),
      capacity: load?.model.rates ?? {},
      reserved: Number(reserved.toFixed(4)),
      reservable: RESERVABLE,
      notes: load ? notesOn(load.model) : [],
    };
  });
}

function conditionOf({ failures, delivered }: CheckedPass, device: string): Condition | undefined {
  const [failure, part] = [failures.get(device), delivered.get(device)];
  if (failure !== undefined) return pending('WriteFailed', failure);
  if (part === undefined) return undefined;
  const cause =
    part < USABLE
      ? 'and then no pod is held back; correct its disk-KEY values or --disk-capacity with `ration calibrate`'
      : "with IO that io.cost cannot hold back, such as a filesystem's journal; lower its disk-KEY values or " +
        '--disk-capacity to leave room for that';
  const percent = Math.round(100 * part);
  return pending(TOO_HIGH, `disk ${device} was saturated at ${percent}% of its stated capacity, ${cause}`);
}

function notesOn({ rates, given, disputed }: CostModel): string[] {
  return IO_KEYS.flatMap((key) => {
    if (disputed.includes(key)) return `its classes differ on disk-${key}, so the lowest counts`;
    if (given.includes(key)) return [];
    return key in rates
      ? `disk-${key} is not given, so it is taken to equal the other direction's`
      : `disk-${key} is not given, so a neighbour can use it up`;
  });
}
