import { isDeepStrictEqual } from 'node:util';
import type { CheckpointStore, LockWait } from '../../shared/checkpoint/index.js';
import type { Logger } from '../../shared/service/index.js';
import { openOrSetAside } from '../devices/state-file.js';
import type { Allocation, AllocationId } from '../model/allocation.js';
import { allocationsIn, type Placements, PLACEMENTS_FORMAT, placementsOf } from './placements-format.js';

type ById = ReadonlyMap<AllocationId, Allocation>;

/** This node's allocations, in memory and in the state file. A change is first assumed, and then saved. */
export class AllocationStore {
  readonly #file: CheckpointStore<Placements>;
  #saved: ById;
  #assumed: ById;
  #failure: unknown;

  private constructor(file: CheckpointStore<Placements>, saved: readonly Allocation[]) {
    this.#file = file;
    this.#saved = this.#assumed = byId(saved);
  }

  /**
   * A corrupt file is set aside. The CDI specs say which GPU each pod has, whereas an agent that stayed down would
   * leave running pods to be failed at kubelet's next restart.
   */
  static async open(
    path: string,
    wait: LockWait,
    log: Logger,
    lastCoreLimit: (allocation: Allocation) => Promise<number | undefined>,
  ): Promise<AllocationStore> {
    const file = await openOrSetAside(path, PLACEMENTS_FORMAT, wait, ['corrupt'], (keptAs) =>
      log.error({ keptAs }, 'the state file is corrupt; learning placements from the CDI specs'),
    );
    const saved = allocationsIn(file.value).map(async (each) => ({
      ...each,
      coreLimit: await lastCoreLimit(each),
    }));
    return new AllocationStore(file, await Promise.all(saved));
  }

  /** Those that are on disk. Only they hold room after a crash. */
  get saved(): Allocation[] {
    return [...this.#saved.values()];
  }

  /** The error of the last write of the file, if that failed. */
  get failure(): unknown {
    return this.#failure;
  }

  /** Throws for an id that is not assumed. */
  get(id: AllocationId): Allocation {
    const allocation = this.#assumed.get(id);
    if (!allocation) throw new Error(`there is no allocation ${id}`);
    return allocation;
  }

  /** Replaces all allocations, in memory. */
  assume(allocations: readonly Allocation[]): void {
    const assumed = (this.#assumed = byId(allocations));
    // One that differs only in what the file leaves out needs no saving.
    const current = this.saved.map((saved) => {
      const next = assumed.get(saved.id);
      return next && (next === saved || isStoredAlike(next, saved)) ? next : saved;
    });
    this.#saved = byId(current);
  }

  /** Makes sure that one allocation is on disk. The file is written whole, so a pod is saved all or nothing. */
  async save(id: AllocationId): Promise<void> {
    if (this.#saved.get(id) !== this.get(id)) await this.saveAll();
  }

  async saveAll(): Promise<void> {
    const assumed = this.#assumed;
    if (this.#saved.size === assumed.size && this.saved.every((each) => assumed.get(each.id) === each))
      return;
    await this.#follow(this.#file.update(() => placementsOf([...assumed.values()])));
    this.#saved = assumed;
  }

  /** Writes the state file again if it has been deleted or changed. */
  async repair(): Promise<void> {
    await this.#follow(this.#file.repair());
  }

  close(): Promise<void> {
    return this.#file.close();
  }

  async #follow(write: Promise<unknown>): Promise<void> {
    try {
      await write;
      this.#failure = undefined;
    } catch (error) {
      this.#failure = error;
      throw error;
    }
  }
}

function byId(allocations: readonly Allocation[]): ById {
  return new Map(allocations.map((allocation) => [allocation.id, allocation]));
}

function isStoredAlike(one: Allocation, other: Allocation): boolean {
  return isDeepStrictEqual(one.grants, other.grants) && isDeepStrictEqual(one.consumers, other.consumers);
}
