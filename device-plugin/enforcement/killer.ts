import { Counter, type Registry } from 'prom-client';
import { codeOf, messageOf } from '../../shared/service/index.js';
import type { OwnedProcess, OwnerFinder } from '../usage/usage.js';
import type { ShareBook } from '../allocations/status-cache.js';
import { killEvent } from './overuse.js';
import type { Tenant } from '../model/allocation.js';

/** What has been tried during one episode of overuse, so that nothing is reported twice. */
export interface Attempts {
  /** The pids that have had SIGKILL. One that is inside the driver may take a while to go. */
  killed?: readonly number[];
  killFailed?: boolean;
}

/** Ends tenants' processes, and tells their pods. */
export class Killer {
  readonly #pids: OwnerFinder;
  readonly #shares: Pick<ShareBook, 'tell'>;
  readonly #kills: Counter;

  constructor(pids: OwnerFinder, shares: Pick<ShareBook, 'tell'>, registry: Registry) {
    this.#pids = pids;
    this.#shares = shares;
    this.#kills = new Counter({
      name: 'ration_gpu_overuse_kills_total',
      help: 'Processes that were killed because their container held more GPU memory than its share.',
      registers: [registry],
    });
  }

  /** Says whether this call has killed it. */
  async kill(tenant: Tenant, offender: OwnedProcess, attempts: Attempts): Promise<boolean> {
    const { pid, container } = offender;
    if (attempts.killed?.includes(pid)) return false;
    // The pid may have gone to another process since NVML named it.
    if (!container || (await this.#pids.containersOf([pid])).get(pid)?.id !== container.id) return false;
    try {
      process.kill(pid, 'SIGKILL');
    } catch (error) {
      if (codeOf(error) === 'ESRCH' || attempts.killFailed) return false;
      attempts.killFailed = true;
      this.#shares.tell(tenant.podUid, killEvent(tenant, offender, messageOf(error)));
      return false;
    }
    attempts.killed = [...(attempts.killed ?? []), pid];
    this.#kills.inc();
    this.#shares.tell(tenant.podUid, killEvent(tenant, offender));
    return true;
  }
}
