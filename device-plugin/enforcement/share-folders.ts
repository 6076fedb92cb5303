import { constants, statSync } from 'node:fs';
import { chmod, mkdir, open, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { ignoring } from '../../shared/service/index.js';
import { LIMITS_MOUNT, type Mount, USAGE_FILE_MOUNT } from '../cdi/spec.js';
import { type AllocationId, allocationId } from '../model/allocation.js';
import { formatLimits, type Limits } from './limits-file.js';

/** Far more than a usage file or a page needs. */
const MAX_BYTES = 65_536;
/** Any user in a container may write its files, so no user of the node may reach them. */
const PRIVATE = 0o700;

/**
 * The files through which the plugin, a container's processes and its neighbours communicate:
 * `limits/ID/` with its limits and its usage file, `ledger`, and `pages/GPU/` with a page for each container on that GPU.
 */
export class ShareFolders {
  readonly #limitsDir: string;
  readonly #pagesDir: string;

  constructor(limitsDir: string, pagesDir: string) {
    this.#limitsDir = limitsDir;
    this.#pagesDir = pagesDir;
  }

  limitsFileOf(id: AllocationId): string {
    return join(this.#limitsDir, id, 'limits');
  }

  usageFileOf(id: AllocationId): string {
    return join(this.#limitsDir, id, 'ledger');
  }

  /** Makes what is missing, and gives the mounts that go on top of the container's read-only folder. */
  async prepare(id: AllocationId, gpu: string): Promise<Mount[]> {
    const folder = join(this.#limitsDir, id);
    const page = this.#pageOf(id, gpu);
    await this.#makeLimitsFolder(id);
    await makeFolder(this.#pagesDir, PRIVATE);
    for (const dir of [join(folder, 'neighbours'), dirname(page)]) await makeFolder(dir, 0o755);
    for (const file of [this.usageFileOf(id), page, join(folder, 'page')]) {
      await writeFile(file, '', { flag: 'wx' }).then(() => chmod(file, 0o666), ignoring('EEXIST'));
    }
    return [
      { hostPath: this.usageFileOf(id), containerPath: USAGE_FILE_MOUNT, writable: true },
      { hostPath: page, containerPath: `${LIMITS_MOUNT}/page`, writable: true },
      { hostPath: dirname(page), containerPath: `${LIMITS_MOUNT}/neighbours` },
    ];
  }

  /** Undefined for a container that has no stand-in. */
  readLimits(id: AllocationId): Promise<string | undefined> {
    return readFile(this.limitsFileOf(id), 'utf8').catch(ignoring('ENOENT'));
  }

  /** It is not fsynced: after a power cut, the agent writes it again before any container can start. */
  async writeLimits(id: AllocationId, limits: Limits): Promise<void> {
    const next = join(this.#limitsDir, id, '.limits');
    const write = (): Promise<void> => writeFile(next, formatLimits(limits));
    await write().catch(async (error: unknown) => {
      ignoring('ENOENT')(error);
      await this.#makeLimitsFolder(id);
      await write();
    });
    await chmod(next, 0o644);
    await rename(next, this.limitsFileOf(id));
  }

  /** Truncates a container's two writable files if it has used them to store data on the node. */
  async truncateIfOversized(id: AllocationId, gpu: string): Promise<void> {
    for (const path of [this.usageFileOf(id), this.#pageOf(id, gpu)]) {
      // A stat takes no lock that the container could hold, and this runs for every container at each poll.
      const { size, blocks } = statSync(path);
      if (size <= MAX_BYTES && blocks * 512 <= 16 * MAX_BYTES) continue;
      const file = await open(path, constants.O_WRONLY | constants.O_NONBLOCK);
      await file.truncate(Math.min(size, MAX_BYTES)).finally(() => file.close());
    }
  }

  /** Removes the pages of allocations that have gone. A GPU's folder stays, as running containers have it mounted. */
  async sweepPages(isKept: (id: AllocationId) => boolean): Promise<void> {
    for (const gpu of (await readdir(this.#pagesDir).catch(ignoring('ENOENT'))) ?? []) {
      for (const name of await readdir(join(this.#pagesDir, gpu))) {
        const id = allocationId.safeParse(name).data;
        if (id === undefined || !isKept(id)) await rm(join(this.#pagesDir, gpu, name), { force: true });
      }
    }
  }

  async #makeLimitsFolder(id: AllocationId): Promise<void> {
    await makeFolder(this.#limitsDir, PRIVATE);
    await makeFolder(join(this.#limitsDir, id), 0o755);
  }

  #pageOf(id: AllocationId, gpu: string): string {
    return join(this.#pagesDir, gpu.replace(/[^\w-]/g, '_'), id);
  }
}

async function makeFolder(dir: string, mode: number): Promise<void> {
  await mkdir(dir, { recursive: true });
  await chmod(dir, mode);
}
