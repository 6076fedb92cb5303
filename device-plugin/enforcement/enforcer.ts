import { EventEmitter } from 'node:events';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../shared/service/index.js';
import { CheckedFile } from '../cdi/checked-file.js';
import type { Confinement } from '../cdi/spec.js';
import type { Installation } from '../devices/installation.js';
import { type Allocation, type AllocationId, type Share, shareOf } from '../model/allocation.js';
import { coreLimitIn, formatLimits, NOTHING_UNSEEN, type Unseen } from './limits-file.js';
import type { EnforcementOptions } from './options.js';
import { ShareFolders } from './share-folders.js';
import { readStandIns, StandInFolder } from './stand-in-folder.js';

/** As measured on an H200. Older GPUs take less. */
const CONTEXT_BYTES = 518 * 2 ** 20;

interface Entry {
  readonly share: Share;
  readonly unseen: Unseen;
  readonly file: CheckedFile;
}

/** Gives containers with a share the stand-ins, and writes the limits that those read. */
export class Enforcer extends EventEmitter<{ writeFailed: [id: AllocationId] }> {
  readonly folders: ShareFolders;
  readonly #standIns: StandInFolder;
  readonly #contextBytes: number;
  readonly #entries = new Map<AllocationId, Entry>();
  /** The reconciler and the watchdog write the same files, so each step waits for the one before. */
  #queue: Promise<unknown> = Promise.resolve();

  private constructor(standIns: StandInFolder, folders: ShareFolders, contextBytes: number) {
    super();
    this.#standIns = standIns;
    this.folders = folders;
    this.#contextBytes = contextBytes;
  }

  /** Undefined where containers get no stand-in. It writes nothing yet. */
  static async open(
    stateDir: string,
    { standInDir, contextBytes = CONTEXT_BYTES }: EnforcementOptions,
  ): Promise<Enforcer | undefined> {
    if (standInDir === undefined) return undefined;
    const standIns = new StandInFolder(join(stateDir, 'stand-ins'), await readStandIns(standInDir));
    return new Enforcer(
      standIns,
      new ShareFolders(join(stateDir, 'limits'), join(stateDir, 'pages')),
      contextBytes,
    );
  }

  /** Writes a share's limits file, unless it holds them already. Whole GPUs have none. */
  async writeLimits(allocation: Allocation): Promise<void> {
    const share = shareOf(allocation);
    if (share)
      await this.#enqueue(() => this.#write(share, this.#entries.get(share.id)?.unseen ?? NOTHING_UNSEEN));
  }

  /** Rejects unless the limits file, if the allocation has one, holds what was written. */
  readBack(id: AllocationId): Promise<void> {
    return this.#enqueue(async () => this.#entries.get(id)?.file.readBack());
  }

  isUnchanged(id: AllocationId): boolean {
    return this.#entries.get(id)?.file.isUnchanged ?? true;
  }

  /** Makes the files that a share's spec mounts, and gives those mounts. Undefined for whole GPUs. */
  async confine(allocation: Allocation, driver: Installation): Promise<Confinement | undefined> {
    const share = shareOf(allocation);
    if (!share) return undefined;
    const { libraries, realOnes } = await this.#standIns.over(driver);
    return { libraries, mounts: [...realOnes, ...(await this.folders.prepare(share.id, share.uuid))] };
  }

  /** Adds to shares' limits the memory that NVML shows and their stand-ins have not counted. It never rejects. */
  async setUnseen(unseen: ReadonlyMap<AllocationId, Unseen>): Promise<void> {
    for (const [id, figures] of unseen) {
      await this.#enqueue(async () => {
        const last = this.#entries.get(id);
        // The reconciler retries a write that has failed.
        if (last && !isDeepStrictEqual(last.unseen, figures))
          await (await this.#write(last.share, figures)).readBack();
      }).catch(() => this.emit('writeFailed', id));
    }
  }

  /** The `gpu-core-limit` that a share last ran under, which outlasts a restart with a bad value or no API server. */
  async lastCoreLimit(allocation: Allocation): Promise<number | undefined> {
    const share = shareOf(allocation);
    const limit =
      share && coreLimitIn((await this.folders.readLimits(share.id).catch(() => undefined)) ?? '');
    return share && limit !== undefined && limit > share.core ? limit : undefined;
  }

  /** Removes the stand-ins that are not among `hostPaths`, and the pages of allocations that have gone. */
  async sweep(hostPaths: readonly string[], isKept: (id: AllocationId) => boolean): Promise<void> {
    for (const id of this.#entries.keys()) if (!isKept(id)) this.#entries.delete(id);
    await this.#standIns.sweep(hostPaths);
    await this.folders.sweepPages(isKept);
  }

  async #write(share: Share, unseen: Unseen): Promise<CheckedFile> {
    const { id, memoryBytes, core, coreLimit } = share;
    const limits = { memoryBytes, contextBytes: this.#contextBytes, ...unseen, core, coreLimit, page: id };
    const [text, last] = [formatLimits(limits), this.#entries.get(id)?.file];
    const file = last?.expects(text) ? last : new CheckedFile(this.folders.limitsFileOf(id), text);
    this.#entries.set(id, { share, unseen, file });
    try {
      if (!(await file.matches())) await this.folders.writeLimits(id, limits);
    } catch (cause) {
      throw new Error(`cannot write a container's limits: ${messageOf(cause)}`, { cause });
    }
    return file;
  }

  #enqueue<T>(step: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(step);
    this.#queue = result.catch(() => undefined);
    return result;
  }
}
