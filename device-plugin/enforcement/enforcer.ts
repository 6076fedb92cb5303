import { EventEmitter } from 'node:events';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { type Logger, messageOf } from '../../shared/service/index.js';
import { CheckedFile } from '../cdi/checked-file.js';
import { LeasedError } from '../cdi/mounted-folder.js';
import type { Confinement } from '../cdi/spec.js';
import type { Installation } from '../devices/installation.js';
import { type Allocation, type AllocationId, type Share, shareOf } from '../model/allocation.js';
import { coreLimitIn, formatLimits, NOTHING_UNSEEN, type Unseen } from './limits-file.js';
import type { EnforcementOptions } from './options.js';
import { RunFolder } from './run-folder.js';
import { ShareFolders } from './share-folders.js';
import { readStandIns, StandInFolder } from './stand-in-folder.js';

/** As measured on an H200. Older GPUs take less. */
const CONTEXT_BYTES = 518 * 2 ** 20;
/** Each write that meets a lease holds up all others for a moment, so it is not tried again sooner than this. */
const LEASE_RETRY_MS = 10_000;

interface Entry {
  readonly share: Share;
  readonly unseen: Unseen;
  readonly file: CheckedFile;
  leased?: { readonly error: LeasedError; readonly at: number };
}

/** The node, as the agent sees it. */
export interface EnforcedNode {
  readonly hostRoot: string;
  readonly procRoot: string;
  readonly log: Logger;
}

/** Gives containers with a share the stand-ins, and writes the limits that those read. */
export class Enforcer extends EventEmitter<{ writeFailed: [id: AllocationId] }> {
  readonly folders: ShareFolders;
  readonly #standIns: StandInFolder;
  readonly #contextBytes: number;
  readonly #log: Logger;
  readonly #entries = new Map<AllocationId, Entry>();
  /** The shares whose pages their neighbours cannot see yet. */
  readonly #unpublished = new Set<AllocationId>();
  /** The reconciler and the watchdog write the same files, so each step waits for the one before. */
  #queue: Promise<unknown> = Promise.resolve();

  private constructor(standIns: StandInFolder, folders: ShareFolders, contextBytes: number, log: Logger) {
    super();
    this.#log = log;
    this.#standIns = standIns;
    this.folders = folders;
    this.#contextBytes = contextBytes;
  }

  /** Undefined where containers get no stand-in. It writes nothing yet. */
  static async open(
    stateDir: string,
    { standInDir, contextBytes = CONTEXT_BYTES }: EnforcementOptions,
    { hostRoot, procRoot, log }: EnforcedNode,
  ): Promise<Enforcer | undefined> {
    if (standInDir === undefined) return undefined;
    const standIns = new StandInFolder(join(stateDir, 'stand-ins'), await readStandIns(standInDir));
    const run = new RunFolder(join(hostRoot, 'run/kube-ration'), procRoot, log);
    const folders = new ShareFolders(join(stateDir, 'limits'), join(stateDir, 'pages'), run);
    return new Enforcer(standIns, folders, contextBytes, log);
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
    const entry = this.#entries.get(id);
    return !entry || (entry.file.isUnchanged && this.folders.hasMountPoints(id));
  }

  /** Makes the files that a share's spec mounts, and gives those mounts. Undefined for whole GPUs. */
  async confine(allocation: Allocation, driver: Installation): Promise<Confinement | undefined> {
    const share = shareOf(allocation);
    if (!share) return undefined;
    const { libraries, realOnes } = await this.#standIns.over(driver);
    return { libraries, mounts: [...realOnes, ...(await this.folders.prepare(share.id, share.uuid))] };
  }

  /** For a share whose spec is written, and whose page can no longer be leased: makes the rest of what it needs. */
  async complete(allocation: Allocation): Promise<void> {
    const share = shareOf(allocation);
    if (!share) return;
    await this.folders.complete(share.id, share.uuid);
    await this.#publish(share);
  }

  /** Restores the files that all shares have in common: the stand-ins, and the links to their pages. */
  async repair(): Promise<void> {
    await this.#standIns.repair();
    for (const { share } of [...this.#entries.values()]) await this.#publish(share);
  }

  /** Adds to shares' limits the memory that NVML shows and their stand-ins have not counted. It never rejects. */
  async setUnseen(unseen: ReadonlyMap<AllocationId, Unseen>): Promise<void> {
    for (const [id, figures] of unseen) {
      await this.#enqueue(async () => {
        const last = this.#entries.get(id);
        // The reconciler retries a write that has failed.
        if (last && !isDeepStrictEqual(last.unseen, figures)) await this.#write(last.share, figures);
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

  /** Removes the stand-ins that are not among `hostPaths`, and the writable files of allocations that have gone. */
  async sweep(hostPaths: readonly string[], isKept: (id: AllocationId) => boolean): Promise<void> {
    for (const id of this.#entries.keys()) if (!isKept(id)) this.#entries.delete(id);
    for (const id of this.#unpublished) if (!isKept(id)) this.#unpublished.delete(id);
    await this.#standIns.sweep(hostPaths);
    await this.folders.sweep(isKept);
  }

  async #write(share: Share, unseen: Unseen): Promise<void> {
    const { id, memoryBytes, core, coreLimit } = share;
    const limits = { memoryBytes, contextBytes: this.#contextBytes, ...unseen, core, coreLimit, page: id };
    const [text, last] = [formatLimits(limits), this.#entries.get(id)];
    const file = last?.file.expects(text) ? last.file : new CheckedFile(this.folders.limitsFileOf(id), text);
    const entry: Entry = { ...last, share, unseen, file };
    this.#entries.set(id, entry);
    try {
      if (await file.matches()) return;
      if (entry.leased && performance.now() - entry.leased.at < LEASE_RETRY_MS) throw entry.leased.error;
      await this.folders.writeLimits(id, limits, () => file.readBack());
    } catch (cause) {
      if (!(cause instanceof LeasedError))
        throw new Error(`cannot write a container's limits: ${messageOf(cause)}`, { cause });
      if (cause !== entry.leased?.error) entry.leased = { error: cause, at: performance.now() };
      throw cause;
    }
  }

  /** A share that is not published still runs, under its own limits. `repair` tries again. */
  async #publish({ id, uuid, namespace, pod }: Share): Promise<void> {
    try {
      await this.folders.publish(id, uuid);
      this.#unpublished.delete(id);
    } catch (error) {
      if (this.#unpublished.has(id)) return;
      this.#unpublished.add(id);
      const fields = { pod: `${namespace}/${pod}`, reason: messageOf(error) };
      this.#log.warn(fields, 'its neighbours cannot see its page, so they may take from its GPU time');
    }
  }

  #enqueue<T>(step: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(step);
    this.#queue = result.catch(() => undefined);
    return result;
  }
}
