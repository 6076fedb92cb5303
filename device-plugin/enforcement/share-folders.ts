import { constants, statSync } from 'node:fs';
import { chmod, mkdir, open, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { ignoring } from '../../shared/service/index.js';
import { LIMITS_MOUNT, type Mount } from '../cdi/spec.js';
import type { Token } from '../kubelet/token.js';
import { formatLimits, type Limits } from './limits-file.js';

/** Far more than a ledger or a page needs. */
const MAX_BYTES = 65_536;

/**
 * The files through which the plugin, a container's processes and its neighbours speak to each other:
 * `limits/TOKEN/` with its limits and ledger, and `pages/GPU/` with a page for each container on that GPU.
 */
export class ShareFolders {
  readonly #limitsDir: string;
  readonly #pagesDir: string;

  constructor(limitsDir: string, pagesDir: string) {
    this.#limitsDir = limitsDir;
    this.#pagesDir = pagesDir;
  }

  ledgerOf(token: Token): string {
    return join(this.#limitsDir, token, 'ledger');
  }

  /** Makes what is missing, and gives the mounts that go on top of the container's read-only folder. */
  async prepare(token: Token, gpu: string): Promise<Mount[]> {
    const folder = join(this.#limitsDir, token);
    const page = this.#pageOf(token, gpu);
    // Any user in the container may write its files, so no user of the node may reach them.
    for (const dir of [this.#limitsDir, this.#pagesDir]) await makeFolder(dir, 0o700);
    for (const dir of [folder, join(folder, 'neighbours'), dirname(page)]) await makeFolder(dir, 0o755);
    for (const file of [this.ledgerOf(token), page, join(folder, 'page')]) {
      await writeFile(file, '', { flag: 'wx' }).then(() => chmod(file, 0o666), ignoring('EEXIST'));
    }
    return [
      { hostPath: this.ledgerOf(token), containerPath: `${LIMITS_MOUNT}/ledger`, writable: true },
      { hostPath: page, containerPath: `${LIMITS_MOUNT}/page`, writable: true },
      { hostPath: dirname(page), containerPath: `${LIMITS_MOUNT}/neighbours` },
    ];
  }

  /** Undefined for a container that has no stand-in. */
  readLimits(token: Token): Promise<string | undefined> {
    return readFile(join(this.#limitsDir, token, 'limits'), 'utf8').catch(ignoring('ENOENT'));
  }

  /** It is not fsynced: after a power cut, the agent writes it again before any container can start. */
  async writeLimits(token: Token, limits: Limits): Promise<void> {
    const next = join(this.#limitsDir, token, '.limits');
    await writeFile(next, formatLimits(limits));
    await chmod(next, 0o644);
    await rename(next, join(this.#limitsDir, token, 'limits'));
  }

  /** Cuts back a container's two writable files if it has used them to store data on the node. */
  async cutBack(token: Token, gpu: string): Promise<void> {
    for (const path of [this.ledgerOf(token), this.#pageOf(token, gpu)]) {
      // A stat takes no lock that the container could hold, and this runs for every container at each look.
      const { size, blocks } = statSync(path);
      if (size <= MAX_BYTES && blocks * 512 <= 16 * MAX_BYTES) continue;
      const file = await open(path, constants.O_WRONLY | constants.O_NONBLOCK);
      await file.truncate(Math.min(size, MAX_BYTES)).finally(() => file.close());
    }
  }

  /** Removes the pages of all but `kept`. A GPU's folder stays, as running containers have it mounted. */
  async sweepPages(kept: ReadonlySet<string>): Promise<void> {
    for (const gpu of (await readdir(this.#pagesDir).catch(ignoring('ENOENT'))) ?? []) {
      for (const name of await readdir(join(this.#pagesDir, gpu))) {
        if (!kept.has(name)) await rm(join(this.#pagesDir, gpu, name), { force: true });
      }
    }
  }

  #pageOf(token: Token, gpu: string): string {
    return join(this.#pagesDir, gpu.replace(/[^\w-]/g, '_'), token);
  }
}

async function makeFolder(dir: string, mode: number): Promise<void> {
  await mkdir(dir, { recursive: true });
  await chmod(dir, mode);
}
