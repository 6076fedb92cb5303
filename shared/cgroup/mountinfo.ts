import { readBoundedSync } from '../service/bounded-read.js';
import { excerpt } from '../service/excerpt.js';
import { messageOf, RationError } from '../service/ration-error.js';

/** Twice what the kernel's default maximum of 100,000 mounts comes to. */
const MAX_MOUNTINFO_BYTES = 64 * 2 ** 20;

export interface Mount {
  id: number;
  parentId: number;
  /** `major:minor`. */
  device: string;
  /** The folder of the filesystem that shows at `mountPoint`. */
  root: string;
  mountPoint: string;
  fsType: string;
  source: string;
  superOptions: string[];
}

/** The mounts that this process can reach, read without touching any of them. */
export function readMounts(procRoot = '/proc'): Promise<Mount[]> {
  return Promise.resolve(procRoot).then((root) => [...new MountTable(root).read()]);
}

/** The options, such as `ro` or `noexec`, of the mount on which `path` lies. `path` may have no link in it. */
export function mountOptionsOf(path: string, procRoot = '/proc'): Promise<string[]> {
  return Promise.resolve(procRoot).then((root) => mountOf(path, `${root}/self/mountinfo`)?.options ?? []);
}

/** The mount in the file `mountinfo` on which `path` lies, with its own options. `path` may have no link in it. */
export function mountOf(path: string, mountinfo: string): (Mount & { options: string[] }) | undefined {
  const isAbove = (mountPoint: string): boolean =>
    mountPoint === '/' || `${path}/`.startsWith(`${mountPoint}/`);
  // Only mounts at or above a folder can hide one that is, and a full node has a thousand others.
  const lines = linesOf(readBoundedSync(mountinfo, MAX_MOUNTINFO_BYTES).toString()).filter((line) =>
    isAbove(unescapeOctal(line.split(' ', 5)[4] ?? '/')),
  );
  const mounts = lines.map(parseLine);
  const [mount] = visibleMounts(mounts).sort((a, b) => b.mountPoint.length - a.mountPoint.length);
  return mount && { ...mount, options: lines[mounts.indexOf(mount)]?.split(' ')[5]?.split(',') ?? [] };
}

/** As `readMounts`, for frequent callers: it returns the same list again while no mount has changed. */
export class MountTable {
  readonly #path: string;
  #last: { text: string; mounts: readonly Mount[] } | undefined;
  /** The last read's mounts, by their lines. Few change from one read to the next. */
  #parsed = new Map<string, Mount>();

  constructor(procRoot = '/proc', pid: number | string = 'self') {
    this.#path = `${procRoot}/${pid}/mountinfo`;
  }

  read(): readonly Mount[] {
    try {
      // The kernel gives a page a read, which on a full node means dozens of trips through the thread pool.
      const text = readBoundedSync(this.#path, MAX_MOUNTINFO_BYTES).toString();
      if (text !== this.#last?.text) {
        const parsed = linesOf(text).map(
          (line) => [line, this.#parsed.get(line) ?? parseLine(line)] as const,
        );
        this.#parsed = new Map(parsed);
        this.#last = { text, mounts: visibleMounts(parsed.map(([, mount]) => mount)) };
      }
      return this.#last.mounts;
    } catch (cause) {
      throw new RationError('unreadable', `cannot read ${this.#path}: ${messageOf(cause)}`, { cause });
    }
  }
}

const LINE = /^(\d+) (\d+) (\d+:\d+) ([^ ]+) ([^ ]+) .*? - ([^ ]+) ([^ ]*) (.*)$/s;

export function parseMountinfo(text: string): Mount[] {
  return linesOf(text).map(parseLine);
}

function linesOf(text: string): string[] {
  return text.split('\n').filter((line) => line !== '');
}

function parseLine(line: string): Mount {
  // In V8 a part of a string keeps the whole alive. Without a copy, each remembered mount would hold a table.
  const match = LINE.exec(Buffer.from(line).toString());
  if (!match) throw new RationError('invalid', `not a mountinfo line: ${excerpt(line, 200)}`);
  const field = (index: number): string => unescapeOctal(match[index] ?? '');
  return {
    id: Number(field(1)),
    parentId: Number(field(2)),
    device: field(3),
    root: field(4),
    mountPoint: field(5),
    fsType: field(6),
    source: field(7),
    // A comma within an option is escaped.
    superOptions: (match[8] ?? '').split(',').map(unescapeOctal),
  };
}

function unescapeOctal(text: string): string {
  return text.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
}

/** mountinfo also lists mounts that lie hidden under another, on the same folder or on one above. */
export function visibleMounts(mounts: readonly Mount[]): Mount[] {
  const attached = mounts.filter((mount) => mount.id !== mount.parentId);
  const children = new Map<number, Mount[]>();
  for (const mount of attached) {
    const siblings = children.get(mount.parentId) ?? [];
    children.set(mount.parentId, siblings);
    siblings.push(mount);
  }

  // No recursion: leaked mounts pile up by the thousand, and a table that changes while it is read may hold a loop.
  const hidden = new Set([...children.values()].flatMap(hiddenBySiblings));
  for (const { id } of hidden) {
    for (const child of children.get(id) ?? []) hidden.add(child);
    children.delete(id);
  }
  const covered = new Set(attached.map(({ parentId, mountPoint }) => `${parentId} ${mountPoint}`));
  return mounts.filter((mount) => !hidden.has(mount) && !covered.has(`${mount.id} ${mount.mountPoint}`));
}

/** Sorted, a folder comes just before all that lies in it. Of mounts on one folder, the last listed is on top. */
function hiddenBySiblings(siblings: readonly Mount[]): Mount[] {
  const sorted = siblings
    .map((mount) => ({ mount, folder: mount.mountPoint === '/' ? '/' : `${mount.mountPoint}/` }))
    .reverse()
    .sort((a, b) => (a.folder < b.folder ? -1 : Number(a.folder > b.folder)));
  let cover: string | undefined;
  return sorted.flatMap(({ mount, folder }) => {
    if (cover !== undefined && folder.startsWith(cover)) return mount;
    cover = folder;
    return [];
  });
}
