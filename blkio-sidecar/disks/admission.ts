import { type Condition, pending, unsupported } from '../model/condition.js';
import { formatIoValue } from '../policy/io-value.js';
import { type CostModel, costModelOf, directionOf, fractionOf, RESERVABLE } from './cost-model.js';
import { type Reservation, reservationId } from './disk-state.js';

/** Sums of fractions are not exact. */
const ROUNDING = 1e-9;

export interface AdmissionFacts {
  /** The pods' cgroups that exist, and take a weight. */
  cgroups: ReadonlySet<string>;
  /** The disks whose io.cost someone else has turned on. */
  foreignDisks: ReadonlySet<string>;
}

export interface DiskLoad {
  model: CostModel;
  /** The part of the disk that each pod holds, by its cgroup. */
  fractions: Map<string, number>;
}

export interface Admission {
  reservations: Reservation[];
  /** By `reservationId`, for those that do not hold all they want. */
  conditions: Map<string, Condition>;
  /** The disks on which something is held. */
  disks: Map<string, DiskLoad>;
}

/** Decides what each reservation holds. What was held before comes first, and more is granted from what is left. */
export function admit(saved: readonly Reservation[], { cgroups, foreignDisks }: AdmissionFacts): Admission {
  const conditions = new Map<string, Condition>();
  const reservations = saved.map((each) => ({ ...each }));
  const live = reservations.filter(({ disks, cgroup }) => disks.length > 0 && cgroups.has(cgroup));
  for (const each of reservations.filter(({ cgroup }) => !cgroups.has(cgroup))) {
    const why = `the pod's cgroup ${each.cgroup} is gone, or has no io.weight`;
    conditions.set(reservationId(each), pending('NoCgroup', why));
  }
  const rooms = [...new Set(live.flatMap(({ disks }) => disks))].map(
    (device) => new Room(device, costModelOf(live.filter(({ disks }) => disks.includes(device)))),
  );

  /** Takes `value` on all of the reservation's disks, or on none. */
  const take = (reservation: Reservation, value: number): Condition | undefined => {
    const foreign = reservation.disks.find((disk) => foreignDisks.has(disk));
    if (foreign !== undefined) {
      const why = `something else has turned on io.cost for disk ${foreign}, so the disk is left alone`;
      return unsupported('IoCostInUse', why);
    }
    const its = rooms.filter(({ device }) => reservation.disks.includes(device));
    const refusal = its.map((room) => room.refusalOf(reservation, value)).find(Boolean);
    if (refusal) return refusal;
    for (const room of its) room.take(reservation, value);
    return undefined;
  };

  for (const each of live) if (each.held > 0 && take(each, each.held)) each.held = 0;
  const granted = new Set<Reservation>();
  for (const each of live.filter(({ held, wanted }) => held < wanted)) {
    const refusal = take(each, each.wanted);
    if (refusal) conditions.set(reservationId(each), refusal);
    else {
      if (each.held === 0) granted.add(each);
      each.held = each.wanted;
    }
  }
  return {
    reservations: [...reservations.filter((each) => !granted.has(each)), ...granted],
    conditions,
    disks: new Map(
      rooms
        .filter(({ fractions }) => fractions.size > 0)
        .map(({ device, model, fractions }) => [device, { model, fractions }]),
    ),
  };
}

/** What is taken of one disk. A volume takes the larger of its IOPS and its bytes, for reads and for writes. */
class Room implements DiskLoad {
  readonly fractions = new Map<string, number>();
  readonly #byStream = new Map<string, number>();
  #total = 0;

  constructor(
    readonly device: string,
    readonly model: CostModel,
  ) {}

  refusalOf(reservation: Reservation, value: number): Condition | undefined {
    const { key, held } = reservation;
    const { device, model } = this;
    if (!model.given.includes(key)) {
      const fix = `set disk-${key} on the StorageClass, or --disk-capacity; \`ration calibrate\` measures it`;
      return unsupported('CapacityUnknown', `the ${key} that disk ${device} can do is not known: ${fix}`);
    }
    if (this.#total + this.#growth(reservation, value) <= RESERVABLE + ROUNDING) return undefined;
    const format = (rate: number): string => formatIoValue(BigInt(rate), key);
    const needs = Math.ceil(100 * fractionOf(model.rates, key, value) - ROUNDING);
    // What is left is not named: it changes with other tenants' pods, and each change would be an Event.
    return pending(
      'Overbooked',
      `disk ${device} has no room for ${format(value)}, which is ${needs}% of it with disk-${key} ` +
        `${format(model.rates[key] ?? 0)}. All its reservations together may take ${100 * RESERVABLE}%, and ` +
        `earlier ones come first${held > 0 ? `. The ${format(held)} granted before still holds` : ''}`,
    );
  }

  take(reservation: Reservation, value: number): void {
    const growth = this.#growth(reservation, value);
    const stream = streamOf(reservation);
    this.#total += growth;
    this.#byStream.set(stream, (this.#byStream.get(stream) ?? 0) + growth);
    this.fractions.set(reservation.cgroup, (this.fractions.get(reservation.cgroup) ?? 0) + growth);
  }

  #growth(reservation: Reservation, value: number): number {
    const taken = this.#byStream.get(streamOf(reservation)) ?? 0;
    return Math.max(fractionOf(this.model.rates, reservation.key, value) - taken, 0);
  }
}

function streamOf({ uid, volume, key }: Reservation): string {
  return `${uid}/${volume}/${directionOf(key)}`;
}
