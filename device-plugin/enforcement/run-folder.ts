import { chmodSync, existsSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { codeOf, ignoring, type Logger, messageOf } from '../../shared/service/index.js';
import { linkFile, remove, sweepAway } from '../cdi/mounted-folder.js';
import { containerLabel } from '../cdi/selinux.js';
import { isMounted, mountOnNode, resize, unmount, usedOf } from '../cdi/tmpfs.js';
import type { AllocationId } from '../model/allocation.js';
import { USAGE_FILE_BYTES } from './usage-file.js';
import { cutBack, reserve } from './writable-file.js';

export const PAGE_BYTES = 4096;
const NEIGHBOURS = 'neighbours';
/** A folder and a file, with room for their security labels. */
const FIRST_INODES = 4;
/** The blocks and the inodes that are free while a page is made: more than a container can take meanwhile. */
const SPARE = 256;
const ATTEMPTS = 8;
/** Containers can hold room through deleted files and extended attributes. One more is given only up to this many. */
const MAX_USED = 16_384;

/** Where a container's page is, and the folder in which it sees those of its GPU. */
export interface PagePaths {
  readonly page: string;
  readonly neighbours: string;
}

/**
 * The files that containers may write, each on a tmpfs that has no room for more:
 *
 * - `usage/ID/ledger` is a usage file, alone on its tmpfs.
 * - `pages/GPU/ID` is a page. A GPU's pages share a tmpfs, which is kept full, and `neighbours/` on it has a link to
 *   each. A tmpfs for each page would not do, as a running container is not sure to see a mount that is made later.
 *
 * The mounts are the node's, and outlast the agent.
 */
export class RunFolder {
  readonly #dir: string;
  readonly #procRoot: string;
  readonly #log: Logger;
  #canMount = true;

  constructor(dir: string, procRoot: string, log: Logger) {
    this.#dir = dir;
    this.#procRoot = procRoot;
    this.#log = log;
  }

  /** Undefined if the allocation has none here. */
  usageFileOf(id: AllocationId): string | undefined {
    const path = join(this.#dir, 'usage', id, 'ledger');
    return existsSync(path) ? path : undefined;
  }

  /** Undefined if the allocation has none here. `gpu` is a folder's name. */
  pageOf(id: AllocationId, gpu: string): PagePaths | undefined {
    const root = join(this.#dir, 'pages', gpu);
    const page = join(root, id);
    return existsSync(page) ? { page, neighbours: join(root, NEIGHBOURS) } : undefined;
  }

  /** Undefined where the agent cannot mount. */
  makeUsageFile(id: AllocationId): string | undefined {
    const root = join(this.#dir, 'usage', id);
    if (!this.#mount(root, USAGE_FILE_BYTES)) return undefined;
    makeWritable(join(root, 'ledger'));
    return this.usageFileOf(id);
  }

  /** Undefined where the agent cannot mount. Neighbours see the page only after `publish`. */
  async makePage(id: AllocationId, gpu: string): Promise<PagePaths | undefined> {
    const root = join(this.#dir, 'pages', gpu);
    if (!this.#mount(root, PAGE_BYTES)) return undefined;
    const [page, neighbours] = [join(root, id), join(root, NEIGHBOURS)];
    if (existsSync(page) && existsSync(neighbours)) return { page, neighbours };
    await withRoom(root, SPARE, () => {
      if (mkdirSync(neighbours, { recursive: true })) chmodSync(neighbours, 0o755);
      makeWritable(page);
    });
    return { page, neighbours };
  }

  /** Gives a page its block and its link among the neighbours', unless it has them. */
  async publish(id: AllocationId, { page, neighbours }: PagePaths): Promise<void> {
    const link = join(neighbours, id);
    const { ino, blocks } = statSync(page);
    if (blocks === 0) await withRoom(dirname(page), 0, () => reserve(page, PAGE_BYTES));
    if (statSync(link, { throwIfNoEntry: false })?.ino === ino) return;
    await remove(link);
    // A link counts as an inode. A container can make this wait, so it gets no more room than it needs.
    await withRoom(dirname(page), extraBeyond(usedOf(neighbours).inodes), () => linkFile(page, link));
  }

  /** Removes the files of allocations that have gone. A GPU's tmpfs stays, as running containers have it mounted. */
  async sweep(isKept: (name: string) => boolean): Promise<void> {
    if (!existsSync(join(this.#procRoot, '1/root'))) return;
    for (const root of pathsIn(join(this.#dir, 'usage'), isKept)) {
      if (isMounted(root)) unmount(root);
      rmSync(root, { recursive: true, force: true });
    }
    for (const root of pathsIn(join(this.#dir, 'pages')).filter(isMounted)) {
      const pages = pathsIn(root, (name) => name === NEIGHBOURS || isKept(name));
      const links = pathsIn(join(root, NEIGHBOURS), isKept);
      // A neighbour may keep the file open. Its first block stays, in case its container still has it mapped.
      for (const page of pages) cutBack(page, PAGE_BYTES);
      for (const path of [...pages, ...links]) await sweepAway(path);
      if (pages.length + links.length > 0) shrink(root);
    }
  }

  /** Says whether `root` has a tmpfs that the runtime can see. */
  #mount(root: string, bytes: number): boolean {
    if (isMounted(root)) return true;
    if (!this.#canMount) return false;
    try {
      mountOnNode(root, this.#procRoot, {
        bytes,
        inodes: FIRST_INODES,
        label: containerLabel(this.#procRoot),
      });
      return true;
    } catch (error) {
      if (codeOf(error) === 'ENOSPC' || codeOf(error) === 'ENOMEM') throw error;
      this.#canMount = false;
      this.#log.warn(
        { reason: messageOf(error) },
        `cannot mount in ${this.#dir}, so a container with a share can fill the state folder; run the agent as the shipped manifests do`,
      );
      return false;
    }
  }
}

function pathsIn(dir: string, isLeftOut: (name: string) => boolean = () => false): string[] {
  const names = existsSync(dir) ? readdirSync(dir) : [];
  return names.filter((name) => !isLeftOut(name)).map((name) => join(dir, name));
}

function makeWritable(path: string): void {
  if (existsSync(path)) return;
  writeFileSync(path, '');
  chmodSync(path, 0o666);
}

/** Runs `use` while a GPU's tmpfs has room. Containers may be trying to take that room, so it has several attempts. */
async function withRoom(root: string, inodes: number, use: () => Promise<void> | void): Promise<void> {
  const pages = pathsIn(root, (name) => name === NEIGHBOURS);
  for (let attempt = 1; ; attempt++) {
    try {
      // What containers took the last time is taken back, so that it cannot add up.
      if (usedOf(root).blocks > pages.length) for (const page of pages) cutBack(page, PAGE_BYTES);
      const used = usedOf(root);
      const blocks = Math.max(used.blocks + extraBeyond(used.blocks), pages.length + SPARE);
      resize(root, { blocks, inodes: used.inodes + inodes });
      // An `await` of nothing would leave the room to containers for longer.
      const using = use();
      if (using) await using;
      return;
    } catch (error) {
      if (attempt === ATTEMPTS) throw error;
      ignoring('ENOSPC', 'EINVAL')(error);
    } finally {
      shrink(root);
    }
  }
}

function extraBeyond(used: number): number {
  return used < MAX_USED ? 1 : 0;
}

/** Leaves no room. It fails only if a container is taking the room just now. */
function shrink(root: string): void {
  try {
    resize(root, usedOf(root));
  } catch (error) {
    ignoring('EINVAL')(error);
  }
}
