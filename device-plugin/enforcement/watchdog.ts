import { readFile } from 'node:fs/promises';
import type { Registry } from 'prom-client';
import { coalesce, type Logger, messageOf, pause } from '../../shared/service/index.js';
import { accountFor } from '../usage/memory-account.js';
import type { MemoryTracker } from '../usage/memory-tracker.js';
import type { OwnedProcess, OwnerFinder, Usage } from '../usage/usage.js';
import type { UtilizationMeter } from '../usage/utilization-meter.js';
import type { ShareBook } from '../allocations/status-cache.js';
import type { Token } from '../kubelet/token.js';
import { NOTHING_UNSEEN, type Unseen } from './enforcer.js';
import { type Attempts, Killer } from './killer.js';
import { type Ledger, lockHolders, readLedger, unseenBytes } from './usage-file.js';
import { offenderOf, type OveruseKind, overuseOf, reclaimEvent, totalBytes, type Use } from './overuse.js';
import type { OveruseAction, StandInParts } from './options.js';
import { type Offender, planReclaim } from './reclaim.js';
import { type Tenant, tenantsOf } from '../model/allocation.js';

/** While no GPU is in use, containers' files are cut back only at every so many looks. */
const LOOKS_PER_CUT = 12;

export interface WatchdogOptions {
  shares: Pick<ShareBook, 'all' | 'tell' | 'hasEnded'>;
  memory: Pick<MemoryTracker, 'roomOf'>;
  readUsage: () => Promise<Usage>;
  meter: Pick<UtilizationMeter, 'ofContainer' | 'isQuiet'>;
  pids: OwnerFinder;
  /** Absent where containers get no stand-in. */
  standIn: StandInParts | undefined;
  procRoot: string;
  /** How long overuse must last before it counts. */
  graceMs: number;
  /** How long it must last before it is ended for a neighbour, who cannot wait so long. */
  confirmMs: number;
  action: OveruseAction;
  registry: Registry;
  log: Logger;
}

interface Episode extends Attempts {
  readonly since: number;
  /** Whether it has lasted, and been reported. */
  lasting: boolean;
}

interface Observed {
  readonly tenant: Tenant;
  readonly processes: OwnedProcess[];
  /** As it was just before NVML was asked. */
  readonly ledger: Ledger | undefined;
  readonly isNew: boolean;
}

/** Looks from outside at what containers with a share use. It tells their stand-ins, reports overuse, and ends it. */
export class Watchdog {
  readonly #options: WatchdogOptions;
  readonly #killer: Killer;
  #episodes = new Map<Token, Map<OveruseKind, Episode>>();
  /** The containers that had a process on their GPU at the last look. */
  #active: ReadonlySet<Token> = new Set();
  #looks = 0;
  readonly #lookNow = coalesce(() =>
    this.look(performance.now()).catch((error: unknown) =>
      this.#options.log.warn({ reason: messageOf(error) }, 'cannot look for overuse'),
    ),
  );

  constructor(options: WatchdogOptions) {
    this.#options = options;
    this.#killer = new Killer(options.pids, options.shares, options.registry);
  }

  /** The ways in which a container has been beyond its share for longer than the grace. */
  overuseOf(token: Token): OveruseKind[] {
    return [...(this.#episodes.get(token) ?? [])].flatMap(([kind, { lasting }]) => (lasting ? kind : []));
  }

  /** Call it when bookings have changed: overuse that was in nobody's way may have to end before a new pod starts. */
  review(): void {
    if ([...this.#episodes.values()].some((kinds) => kinds.has('memory'))) void this.#lookNow();
  }

  async run(periodMs: number, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.#lookNow();
      await pause(periodMs, signal);
    }
  }

  async look(now: number): Promise<void> {
    const { shares, meter, standIn, procRoot } = this.#options;
    const isDue = this.#looks++ % LOOKS_PER_CUT === 0;
    const isCalm = this.#active.size === 0 && [...this.#episodes.values()].every(({ size }) => size === 0);
    const isIdle = meter.isQuiet && isCalm;
    if (isIdle && !isDue) return;
    const tenants = tenantsOf(shares.all);
    const earlier = this.#episodes;
    this.#episodes = new Map(
      tenants.map(({ token }) => [token, earlier.get(token) ?? new Map<OveruseKind, Episode>()]),
    );
    for (const { token, uuid } of tenants) await standIn?.folders.cutBack(token, uuid).catch(() => undefined);
    if (tenants.length === 0 || isIdle) return;

    let seen = await this.#observe(tenants);
    // A ledger must be read before NVML is asked, so a container that has just begun to use its GPU takes a second go.
    if (seen.found.some(({ isNew }) => isNew)) seen = await this.#observe(tenants);
    const locks = await readFile(`${procRoot}/locks`, 'utf8').then(lockHolders, () => undefined);
    const unseen = new Map<Token, Unseen>();
    const judged: Offender[] = [];
    for (const { tenant, processes, ledger } of seen.found) {
      const { uuid, podUid, name, token } = tenant;
      const after = ledger && processes.length > 0 ? await this.#ledgerOf(tenant) : undefined;
      const bytes = ledger && after ? unseenBytes(totalBytes(processes), ledger, after) : 0;
      unseen.set(
        token,
        ledger && bytes > 0 ? { unseenBytes: bytes, unseenGeneration: ledger.generation } : NOTHING_UNSEEN,
      );
      const bypassing =
        ledger && locks ? processes.filter(({ pid }) => !locks.has(`${pid} ${ledger.inode}`)) : [];
      const use = { processes, bypassing, utilizationPercent: meter.ofContainer(uuid, podUid, name) };
      this.#judge(tenant, use, now);
      judged.push({ tenant, use });
    }
    await standIn?.enforcer.feedBack(unseen);
    await this.#endOveruse(judged, seen.usage, now);
  }

  /** Leaves out those whose use is not known, which neither ends an episode nor leads to a kill. */
  async #observe(tenants: readonly Tenant[]): Promise<{ found: Observed[]; usage: Usage }> {
    const wasActive = this.#active;
    const active = tenants.filter(({ token }) => wasActive.has(token));
    const ledgers = new Map(
      await Promise.all(active.map(async (each) => [each.token, await this.#ledgerOf(each)] as const)),
    );
    const usage = await this.#options.readUsage();
    const found = tenants.flatMap((tenant) => {
      const { uuid, podUid, name, token } = tenant;
      const ofGpu = usage(uuid);
      if ('error' in ofGpu) return [];
      const processes = ofGpu.processes.filter(
        ({ container }) => container?.podUid === podUid && container.name === name,
      );
      const isNew = processes.length > 0 && !wasActive.has(token);
      return { tenant, processes, ledger: ledgers.get(token), isNew };
    });
    const nowActive = new Set(ledgers.keys());
    for (const { tenant, processes } of found) {
      if (processes.length > 0) nowActive.add(tenant.token);
      else nowActive.delete(tenant.token);
    }
    this.#active = nowActive;
    return { found, usage };
  }

  /** Whatever a container has done to its files costs only its own feedback. */
  async #ledgerOf({ token }: Tenant): Promise<Ledger | undefined> {
    const folders = this.#options.standIn?.folders;
    return folders && readLedger(folders.ledgerOf(token)).catch(() => undefined);
  }

  #judge(tenant: Tenant, use: Use<OwnedProcess>, now: number): void {
    const { shares, graceMs } = this.#options;
    const episodes = new Map<OveruseKind, Episode>();
    for (const [kind, event] of overuseOf(tenant, use)) {
      const episode = this.#episodes.get(tenant.token)?.get(kind) ?? { since: now, lasting: false };
      // A pid that has left the GPU may come back as another process.
      episode.killed &&= episode.killed.filter((pid) => use.processes.some((each) => each.pid === pid));
      episodes.set(kind, episode);
      if (episode.lasting || now - episode.since < graceMs) continue;
      episode.lasting = true;
      shares.tell(tenant.podUid, event);
    }
    this.#episodes.set(tenant.token, episodes);
  }

  async #endOveruse(judged: readonly Offender[], usage: Usage, now: number): Promise<void> {
    const { action, confirmMs } = this.#options;
    if (action === 'report') return;
    const offenders = judged.flatMap((each) => {
      const episode = this.#episodes.get(each.tenant.token)?.get('memory');
      return episode && (episode.lasting || now - episode.since >= confirmMs) ? { ...each, episode } : [];
    });
    for (const uuid of new Set(offenders.map(({ tenant }) => tenant.uuid))) {
      const here = offenders.filter(({ tenant }) => tenant.uuid === uuid);
      await this.#protect(uuid, here, usage);
    }
    if (action !== 'kill') return;
    // One process a look, since ending it may be enough.
    for (const { tenant, use, episode } of offenders) {
      const offender = offenderOf(use);
      if (episode.lasting && offender) await this.#killer.kill(tenant, offender, episode);
    }
  }

  /** Ends as much overuse of one GPU as is in the way of its bookings. */
  async #protect(
    uuid: string,
    offenders: readonly (Offender & { episode: Episode })[],
    usage: Usage,
  ): Promise<void> {
    const { shares, memory } = this.#options;
    const use = usage(uuid);
    if ('error' in use) return;
    const account = accountFor(uuid, use, shares.all);
    // A deleted pod that is still stopping is owed no more than it has.
    const pods = account.pods.map((pod) =>
      shares.hasEnded(pod.uid) ? { ...pod, bookedBytes: Math.min(pod.bookedBytes, pod.usedBytes) } : pod,
    );
    const freedFor = new Map<string, number>();
    const reclaims = planReclaim(pods, memory.roomOf(uuid, account.foreignBytes), offenders);
    for (const { offender, process, neighbours } of reclaims) {
      if (!(await this.#killer.kill(offender.tenant, process, offender.episode))) continue;
      for (const uid of neighbours) freedFor.set(uid, (freedFor.get(uid) ?? 0) + process.memoryBytes);
    }
    for (const [uid, bytes] of freedFor) shares.tell(uid, reclaimEvent(uuid, bytes));
  }
}
