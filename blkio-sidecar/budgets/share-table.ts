import { type Cgroup, type CgroupFs, IO_KEYS, type IoKey, readIoCount } from '../../shared/cgroup/index.js';
import { readActualLimits } from '../controls/throttles.js';
import { floorOf, type Floors } from '../policy/limits.js';
import { DemandMeter } from './demand-meter.js';
import { type Budget, type Demand, divide } from './division.js';
import { type IoBudget, type Part, userCount } from './shared-budgets.js';

/** A cgroup's throttle for one device and key, where that is a part of a budget. */
export interface Share {
  cgroup: Cgroup;
  device: string;
  key: IoKey;
  value: bigint;
  /** It is a sandbox's or the like, and has never been used. */
  unused: boolean;
  /** Its budget is too small to give each of its users the node's floor, which they get all the same. */
  overFloor: boolean;
  /** It may not grow, as a pod that holds a part of its budget has not been found. */
  frozen: boolean;
}

interface Row extends Omit<Share, 'value' | 'unused'> {
  podUid: string;
  isUser: boolean;
  meter: DemandMeter;
  /** Its demand until the meter has one. */
  guess: Demand;
  /** What it counts for in its budgets. The kernel gets at least the floor. `undefined` while it has no throttle. */
  share: bigint | undefined;
}

/** Each write restarts the kernel's accounting, so shares move only for a gain of this many percent. */
const MIN_GAIN_PERCENT = 3n;
/** And no more often than this, unless the gain is a large one. */
const MIN_GAP_MS = 1000;
const LARGE_GAIN_PERCENT = 50n;
const KIB = 1024n;
const IDLE: Demand = { rate: 0n, active: false };

const demandOf = ({ meter, guess }: Row): Demand => meter.demand ?? guess;
const idOf = (dir: string, device: string, key: IoKey): string => `${key} ${device} ${dir}`;

/** The shares of budgets that bind the same pods, and the demand that they follow. It writes nothing. */
export class ShareTable {
  /** Differs between tables whose budgets or cgroups differ. */
  readonly signature: string;
  readonly #fs: CgroupFs;
  readonly #floors: Floors;
  readonly #rows = new Map<string, Row>();
  readonly #budgets: (Budget<Row> & { key: IoKey })[];
  #dividedAtMs = -Infinity;

  constructor(budgets: readonly IoBudget[], fs: CgroupFs, floors: Floors) {
    this.#fs = fs;
    this.#floors = floors;
    this.#budgets = budgets.map(({ key, limit, parts, incomplete }) => {
      const consumers = parts.flatMap((part) => this.#rowsOf(part, key));
      const users = parts.reduce((sum, part) => sum + userCount(part), 0n);
      for (const row of consumers) {
        row.overFloor ||= users * floorOf(key, floors) > limit;
        row.frozen ||= incomplete;
      }
      return { key, limit, consumers };
    });
    this.signature = budgets
      .flatMap(({ key, limit, parts, incomplete }) =>
        parts.map(({ pod: { targets }, device }) =>
          [key, limit, incomplete, device, ...targets.users, ...targets.cgroups.map(({ dir }) => dir)].join(),
        ),
      )
      .sort()
      .join('\n');
  }

  /** The first division. It starts from the tables before this one, or else from the kernel, as after a restart. */
  async start(earlier: readonly ShareTable[], nowMs: number): Promise<void> {
    for (const [id, row] of this.#rows) {
      const { cgroup, device, key } = row;
      const known = earlier.map((table) => table.#rows.get(id)).find(Boolean);
      if (known) Object.assign(row, { meter: known.meter, share: known.share, guess: known.guess });
      else {
        row.share = (await readActualLimits(this.#fs, [cgroup])).get(cgroup.dir)?.get(device)?.[key];
        await this.#sample(row, nowMs);
        row.guess = this.#guessDemand(row);
      }
      if (row.frozen) this.#budgets.push({ key, limit: row.share ?? 0n, consumers: [row] });
    }
    for (const key of IO_KEYS) {
      // With no IO to go by, the users get equal parts.
      const isQuiet = ![...this.#rows.values()].some((row) => row.key === key && demandOf(row).active);
      this.#take(this.#divide(key, isQuiet ? ({ isUser }) => ({ rate: 0n, active: isUser }) : demandOf));
    }
    this.#dividedAtMs = nowMs;
  }

  /** Reads the counters, and divides anew if a cgroup that is doing IO gains by that. Gives the pods affected. */
  async rebalance(nowMs: number): Promise<Set<string>> {
    const rows = [...this.#rows.values()];
    for (const row of rows) await this.#sample(row, nowMs);
    const busy = rows.filter(({ meter }) => meter.isBusy);
    const percent = nowMs - this.#dividedAtMs < MIN_GAP_MS ? LARGE_GAIN_PERCENT : MIN_GAIN_PERCENT;
    const before = rows.map((row) => this.#throttleOf(row));
    for (const key of new Set(busy.map((row) => row.key))) {
      const shares = this.#divide(key, demandOf);
      const gains = (row: Row): boolean =>
        (shares.get(row) ?? 0n) * 100n > (row.share ?? 0n) * (100n + percent);
      if (!busy.some(gains)) continue;
      this.#take(shares);
      this.#dividedAtMs = nowMs;
    }
    return new Set(rows.filter((row, i) => this.#throttleOf(row) !== before[i]).map(({ podUid }) => podUid));
  }

  /** How many shares it has. */
  get size(): number {
    return this.#rows.size;
  }

  get isBusy(): boolean {
    return [...this.#rows.values()].some(({ meter }) => meter.isBusy);
  }

  sharesOf(podUid: string): Share[] {
    return [...this.#rows.values()]
      .filter((row) => row.podUid === podUid)
      .map((row) => {
        const { cgroup, device, key, overFloor, frozen, isUser, meter } = row;
        const unused = !isUser && !meter.hasDoneIo;
        return { cgroup, device, key, value: this.#throttleOf(row), unused, overFloor, frozen };
      });
  }

  #rowsOf({ pod: { uid, targets }, device }: Part, key: IoKey): Row[] {
    return targets.cgroups.map((cgroup) => {
      const id = idOf(cgroup.dir, device, key);
      const row = this.#rows.get(id) ?? {
        ...{ podUid: uid, cgroup, device, key, isUser: targets.users.includes(cgroup.dir) },
        ...{ meter: new DemandMeter(), guess: IDLE, share: undefined, overFloor: false, frozen: false },
      };
      this.#rows.set(id, row);
      return row;
    });
  }

  async #sample(row: Row, nowMs: number): Promise<void> {
    // A cgroup that has gone does no IO. The next pass drops it.
    const count = await readIoCount(this.#fs, row.cgroup, row.device, row.key).catch(() => 0);
    row.meter.sample(count, nowMs, Number(this.#throttleOf(row)));
  }

  /** A new container is taken to be busy, and an old one to need what it has above the floor. */
  #guessDemand({ meter, isUser, share, key }: Row): Demand {
    if (isUser && share === undefined) return { rate: 'unbounded', active: true };
    const needs = (isUser || meter.hasDoneIo) && share !== undefined && share > floorOf(key, this.#floors);
    return needs ? { rate: share, active: true } : IDLE;
  }

  #divide(key: IoKey, demands: (row: Row) => Demand): Map<Row, bigint> {
    return divide(
      this.#budgets.filter((budget) => budget.key === key),
      demands,
    );
  }

  #take(shares: Map<Row, bigint>): void {
    for (const [row, share] of shares) row.share = share;
  }

  #throttleOf({ key, share = 0n }: Row): bigint {
    // Whole KiB read better in the status.
    const rounded = key.endsWith('bps') && share > KIB * KIB ? share - (share % KIB) : share;
    const floor = floorOf(key, this.#floors);
    return rounded > floor ? rounded : floor;
  }
}
