import { constants, existsSync, readdirSync, statSync } from 'node:fs';
import { open, readdir } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { readBounded } from '../../shared/service/bounded-read.js';
import { codeOf, ignoring } from '../../shared/service/index.js';
import { makeFile, makeFolder, replaceFile, sweepAway } from '../cdi/mounted-folder.js';
import { LIMITS_MOUNT, type Mount, USAGE_FILE_MOUNT } from '../cdi/spec.js';
import { type AllocationId, allocationId } from '../model/allocation.js';
import { formatLimits, type Limits } from './limits-file.js';
import { PAGE_BYTES, type PagePaths, type RunFolder } from './run-folder.js';
import { USAGE_FILE_BYTES } from './usage-file.js';
import { reserve } from './writable-file.js';

/** Far more than a limits file, a usage file or a page needs. */
const MAX_BYTES = 65_536;
/** Any user in a container may write its files, so no user of the node may reach them. */
const PRIVATE = 0o700;
const WRITABLE = 0o666;
/** The mode of a `ledger` that is only there to be mounted on. */
const MOUNT_POINT = 0o444;
const MOUNT_POINTS = ['ledger', 'page', 'neighbours'];

/**
 * The files through which the plugin, a container's processes and its neighbours communicate. `limits/ID/` has its
 * limits, and its usage file and its page are in the run folder.
 *
 * Without a run folder, the usage file is `limits/ID/ledger` and the page is `pages/GPU/ID`. Files that are there stay
 * there, as containers have them mounted. Neighbours must see each other, so a GPU's pages are all in one place.
 */
export class ShareFolders {
  readonly #limitsDir: string;
  readonly #pagesDir: string;
  readonly #run: RunFolder | undefined;

  constructor(limitsDir: string, pagesDir: string, run?: RunFolder) {
    this.#limitsDir = limitsDir;
    this.#pagesDir = pagesDir;
    this.#run = run;
  }

  limitsFileOf(id: AllocationId): string {
    return join(this.#limitsDir, id, 'limits');
  }

  usageFileOf(id: AllocationId): string {
    return this.#run?.usageFileOf(id) ?? this.#usageFileOnDisk(id);
  }

  /** Makes what is missing, and gives the mounts that go on top of the container's read-only folder. */
  async prepare(id: AllocationId, gpu: string): Promise<Mount[]> {
    await this.#makeLimitsFolder(id);
    const onDisk = this.#usageFileOnDisk(id);
    const isOnDisk = ((statSync(onDisk, { throwIfNoEntry: false })?.mode ?? 0) & 0o222) !== 0;
    if (!isOnDisk && !this.#run?.makeUsageFile(id)) await makeFile(onDisk, WRITABLE);
    const { page, neighbours } = await this.#makePage(id, gpu);
    await this.#makeMountPoints(id);
    return [
      { hostPath: this.usageFileOf(id), containerPath: USAGE_FILE_MOUNT, writable: true },
      { hostPath: page, containerPath: `${LIMITS_MOUNT}/page`, writable: true },
      { hostPath: neighbours, containerPath: `${LIMITS_MOUNT}/neighbours` },
    ];
  }

  /** Restores what a container needs beside the files that its spec names: mount points, and room on a disk. */
  async complete(id: AllocationId, gpu: string): Promise<void> {
    await this.#makeMountPoints(id);
    const [usageFile, page] = [this.#usageFileOnDisk(id), this.#pageOnDisk(id, gpu)];
    if (usageFile === this.usageFileOf(id)) reserve(usageFile, USAGE_FILE_BYTES);
    if (existsSync(page)) reserve(page, PAGE_BYTES);
  }

  hasMountPoints(id: AllocationId): boolean {
    return MOUNT_POINTS.every((name) => existsSync(join(this.#limitsDir, id, name)));
  }

  /** Shows a container's page to its neighbours. They can keep this from working, so nothing may depend on it. */
  async publish(id: AllocationId, gpu: string): Promise<void> {
    const paths = this.#run?.pageOf(id, folderOf(gpu));
    if (paths) await this.#run?.publish(id, paths);
  }

  /** Undefined for a container that has no stand-in, and empty while the container holds a lease on the file. */
  readLimits(id: AllocationId): Promise<string | undefined> {
    return readBounded(this.limitsFileOf(id), MAX_BYTES).then(String, (error: unknown) =>
      codeOf(error) === 'EAGAIN' ? '' : ignoring('ENOENT')(error),
    );
  }

  /** It is not fsynced: after a power cut, the agent writes it again before any container can start. */
  async writeLimits(id: AllocationId, limits: Limits, readBack?: () => Promise<void>): Promise<void> {
    if (!existsSync(join(this.#limitsDir, id))) await this.#makeLimitsFolder(id);
    await replaceFile(this.limitsFileOf(id), formatLimits(limits), { readBack });
  }

  /** Truncates those of a container's files that are on a disk, if it has used them to store data there. */
  async truncateIfOversized(id: AllocationId, gpu: string): Promise<void> {
    for (const path of [this.#usageFileOnDisk(id), this.#pageOnDisk(id, gpu)]) {
      // A stat takes no lock that the container could hold, and this runs for every container at each poll.
      const { size = 0, blocks = 0 } = statSync(path, { throwIfNoEntry: false }) ?? {};
      if (size <= MAX_BYTES && blocks * 512 <= 16 * MAX_BYTES) continue;
      const file = await open(path, constants.O_WRONLY | constants.O_NONBLOCK).catch(ignoring('EAGAIN'));
      if (file) await file.truncate(Math.min(size, MAX_BYTES)).finally(() => file.close());
    }
  }

  /** Removes the writable files of allocations that have gone. A GPU's folder stays, as running containers have it mounted. */
  async sweep(isKept: (id: AllocationId) => boolean): Promise<void> {
    const isNameKept = (name: string): boolean => {
      const id = allocationId.safeParse(name).data;
      return id !== undefined && isKept(id);
    };
    for (const gpu of (await readdir(this.#pagesDir).catch(ignoring('ENOENT'))) ?? []) {
      for (const name of await readdir(join(this.#pagesDir, gpu)))
        if (!isNameKept(name)) await sweepAway(join(this.#pagesDir, gpu, name));
    }
    await this.#run?.sweep(isNameKept);
  }

  async #makePage(id: AllocationId, gpu: string): Promise<PagePaths> {
    const page = this.#pageOnDisk(id, gpu);
    const neighbours = dirname(page);
    const isOnDisk = existsSync(neighbours) && readdirSync(neighbours).length > 0;
    const inRunFolder = isOnDisk ? undefined : await this.#run?.makePage(id, folderOf(gpu));
    if (inRunFolder) return inRunFolder;
    await makeFolder(this.#pagesDir, PRIVATE);
    await makeFolder(neighbours, 0o755);
    if (!existsSync(page)) await makeFile(page, WRITABLE);
    return { page, neighbours };
  }

  async #makeLimitsFolder(id: AllocationId): Promise<void> {
    await makeFolder(this.#limitsDir, PRIVATE);
    await makeFolder(join(this.#limitsDir, id), 0o755);
  }

  async #makeMountPoints(id: AllocationId): Promise<void> {
    const [folder, ledger] = [join(this.#limitsDir, id), this.#usageFileOnDisk(id)];
    await makeFolder(join(folder, 'neighbours'), 0o755);
    await makeFile(join(folder, 'page'), WRITABLE);
    if (!existsSync(ledger)) await makeFile(ledger, MOUNT_POINT);
  }

  #usageFileOnDisk(id: AllocationId): string {
    return join(this.#limitsDir, id, 'ledger');
  }

  #pageOnDisk(id: AllocationId, gpu: string): string {
    return join(this.#pagesDir, folderOf(gpu), id);
  }
}

function folderOf(gpu: string): string {
  return gpu.replace(/[^\w-]/g, '_');
}
