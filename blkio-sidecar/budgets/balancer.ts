import type { CgroupFs } from '../../shared/cgroup/index.js';
import type { Logger } from '../../shared/service/index.js';
import { applyPlan, type ApplyResult } from '../controls/throttles.js';
import type { Floors } from '../policy/limits.js';
import { type Share, ShareTable } from './share-table.js';
import { writeShares } from './share-writer.js';
import { ceilingsOf, type PodLimits, sharedBudgets } from './shared-budgets.js';

interface Applied extends ApplyResult {
  shares: readonly Share[];
}

interface BalancerOptions {
  fs: CgroupFs;
  floors: Floors;
  log: Logger;
  signal: AbortSignal;
  /** A pod's shares were written outside its own pass. `actual` has only the cgroups concerned. */
  onMoved: (podUid: string, moved: Pick<Applied, 'actual' | 'shares' | 'conditions'>) => void;
  requestPass: (podUid: string) => void;
}

interface Member {
  limits: PodLimits;
  table?: ShareTable;
  /** See `shareSummary`. It outlasts a discarded table, or pods would request each other's passes for ever. */
  summary?: string;
  /** The API server no longer has it, but its containers may run on for a while. */
  deleted?: boolean;
  /** The last of the writes that are under way or waiting for it. */
  turn?: Promise<unknown>;
}

interface Group {
  members: readonly Member[];
  pods: readonly PodLimits[];
  sampledAtMs: number;
  busyAtMs: number;
}

const SAMPLE_EVERY_MS = 250;
/** Budgets that have had no IO for a while are sampled less often. */
const QUIET = { afterMs: 5000, sampleEveryMs: 1000 };
/** A pod chooses its containers and volumes, so a table with many shares is sampled less often. */
const SAMPLE_MS_PER_SHARE = 2;

/**
 * Writes each pod's throttles, and keeps budgets that several cgroups share divided by their demand. Pods under one
 * ceiling take turns. While no budget is shared, it reads no counter and runs no timer.
 */
export class Balancer {
  readonly #options: BalancerOptions;
  readonly #members = new Map<string, Member>();
  /** The tables in use. */
  readonly #groups = new Map<ShareTable, Group>();
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(options: BalancerOptions) {
    this.#options = options;
  }

  /** When it resolves, the other pods' shares have been lowered by what this pod has gained. */
  apply(limits: PodLimits): Promise<Applied> {
    const member = this.#members.get(limits.uid) ?? { limits };
    this.#members.set(limits.uid, Object.assign(member, { limits, deleted: false }));
    const members = this.#sharersOf(member);
    const pods = members.map((each) => each.limits);
    return this.#inTurn(members, () => this.#apply(limits, members, pods));
  }

  /** A pod keeps its part of a ceiling until its cgroups have gone. */
  forget(podUid: string): void {
    const member = this.#members.get(podUid);
    if (!member) return;
    if (ceilingsOf(member.limits).length > 0) member.deleted = true;
    else this.#drop(member);
    this.#schedule();
  }

  isWriting(podUid: string): boolean {
    return this.#members.get(podUid)?.turn !== undefined;
  }

  /** Leaves the shares in the kernel as they are. */
  async stop(): Promise<void> {
    this.#stopped = true;
    clearTimeout(this.#timer);
    await Promise.all([...this.#members.values()].flatMap(({ turn }) => turn ?? []));
  }

  async #apply(own: PodLimits, members: readonly Member[], pods: readonly PodLimits[]): Promise<Applied> {
    const { fs, floors, requestPass, signal } = this.#options;
    // On a busy node, the turns of many pods under one ceiling would outlast a stop. The next sidecar writes them.
    signal.throwIfAborted();
    const budgets = sharedBudgets(pods);
    const table = budgets.length > 0 ? new ShareTable(budgets, fs, floors) : undefined;
    const earlier = [...new Set(members.flatMap((member) => member.table ?? []))];
    const same = earlier.find((each) => this.#groups.has(each) && each.signature === table?.signature);
    if (same && members.every((member) => member.table === same)) {
      const group = this.#groups.get(same);
      if (group) group.pods = pods;
      return this.#write(same, [], own);
    }

    for (const each of earlier) this.#retire(each, members);
    const nowMs = performance.now();
    await table?.start(earlier, nowMs);
    for (const member of members) {
      const { uid } = member.limits;
      const summary = shareSummary(table, uid);
      if (uid !== own.uid && summary !== (member.summary ?? shareSummary(undefined, uid))) requestPass(uid);
      Object.assign(member, { table, summary });
    }
    if (!table) return { ...(await applyPlan(fs, own.targets.cgroups, () => own.plan)), shares: [] };
    this.#groups.set(table, { members, pods, sampledAtMs: nowMs, busyAtMs: nowMs });
    this.#schedule();
    return this.#write(table, pods, own);
  }

  async #write(table: ShareTable, pods: readonly PodLimits[], own?: PodLimits): Promise<Applied> {
    const { fs, onMoved, requestPass } = this.#options;
    const writes = [...new Set([...pods, ...(own ? [own] : [])])].map((pod) => ({
      pod,
      shares: table.sharesOf(pod.uid),
      whole: pod === own,
    }));
    const { outcomes, lowered } = await writeShares(fs, writes);
    // The shares no longer say what the kernel holds, so the next pass starts from the kernel.
    if (!lowered) this.#discard(table);
    let applied: Applied = { actual: new Map(), conditions: new Map(), writes: [], shares: [] };
    for (const [{ pod, shares }, outcome] of outcomes) {
      if (pod === own) applied = { ...outcome, shares };
      else onMoved(pod.uid, { ...outcome, shares });
      if (!own && outcome.conditions.size > 0) requestPass(pod.uid);
    }
    return applied;
  }

  /** The pods that are tied to `first` by ceilings, and itself. */
  #sharersOf(first: Member): Member[] {
    const found = new Set([first]);
    const pvs = new Set(ceilingsOf(first.limits));
    for (const pv of pvs) {
      for (const member of this.#members.values()) {
        if (found.has(member) || !member.limits.volumes.some((volume) => volume.pv === pv)) continue;
        found.add(member);
        for (const other of ceilingsOf(member.limits)) pvs.add(other);
      }
    }
    return [...found];
  }

  #inTurn<T>(members: readonly Member[], work: () => Promise<T>): Promise<T> {
    const result = Promise.all(members.flatMap(({ turn }) => turn ?? [])).then(work);
    const release = (): void => {
      for (const member of members) if (member.turn === turn) member.turn = undefined;
    };
    const turn: Promise<void> = result.then(release, release);
    for (const member of members) member.turn = turn;
    return result;
  }

  /** Takes a table out of use. Its pods need a pass to get another, unless they are being `handled`. */
  #retire(table: ShareTable, handled: readonly Member[]): void {
    for (const member of this.#groups.get(table)?.members ?? []) {
      if (!handled.includes(member)) this.#options.requestPass(member.limits.uid);
    }
    this.#groups.delete(table);
  }

  #discard(table: ShareTable): void {
    for (const member of this.#groups.get(table)?.members ?? []) member.table = undefined;
    this.#groups.delete(table);
  }

  #drop(member: Member): void {
    this.#members.delete(member.limits.uid);
    if (member.table) this.#retire(member.table, [member]);
  }

  #schedule(): void {
    if (this.#timer || this.#stopped) return;
    if (this.#groups.size === 0 && ![...this.#members.values()].some(({ deleted }) => deleted)) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#tick(performance.now());
      this.#schedule();
    }, SAMPLE_EVERY_MS);
  }

  /** Waits for nothing, so that a write that blocks on one disk delays no other budget. */
  #tick(nowMs: number): void {
    const start = (members: readonly Member[], work: () => Promise<void>): void => {
      if (members.some(({ turn }) => turn !== undefined)) return;
      this.#inTurn(members, work).catch((err: unknown) =>
        this.#options.log.error({ err }, 'cannot divide an IO budget'),
      );
    };
    for (const member of this.#members.values()) {
      if (member.deleted && !member.turn) void this.#dropIfGone(member);
    }
    for (const [table, group] of this.#groups) {
      const isQuiet = nowMs - group.busyAtMs > QUIET.afterMs;
      if (isQuiet && nowMs - group.sampledAtMs < QUIET.sampleEveryMs) continue;
      if (nowMs - group.sampledAtMs < table.size * SAMPLE_MS_PER_SHARE - SAMPLE_EVERY_MS) continue;
      start(group.members, async () => {
        group.sampledAtMs = nowMs;
        const moved = await table.rebalance(performance.now());
        if (table.isBusy) group.busyAtMs = nowMs;
        const pods = group.pods.filter(({ uid }) => moved.has(uid));
        if (pods.length > 0) await this.#write(table, pods);
      });
    }
  }

  async #dropIfGone(member: Member): Promise<void> {
    for (const { dir } of member.limits.targets.cgroups) {
      if (await this.#options.fs.exists(dir).catch(() => false)) return;
    }
    this.#drop(member);
  }
}

/** What a pod's status says of its shares, other than their values. */
function shareSummary(table: ShareTable | undefined, podUid: string): string {
  return JSON.stringify(
    table?.sharesOf(podUid).map(({ device, key, overFloor, frozen }) => [device, key, overFloor, frozen]) ??
      [],
  );
}
