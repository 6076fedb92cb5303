import {
  type Dirent,
  linkSync,
  lstatSync,
  mkdirSync,
  opendirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';

/** The kernel's own limit. */
const MAX_LINKS = 40;
/** A folder may have millions of entries, and the hook's memory is charged to the runtime. */
const MAX_LISTED = 256;
/**
 * The hook's time is the runtime's too. A step is an entry of a folder, or each 64 characters of a path that is looked
 * up. An image takes a few thousand.
 */
const MAX_STEPS = 200_000;

/**
 * A container's root file system, seen from the node. The image's links are followed as the container would
 * follow them, so none leads out. Use it only before the container runs, while nothing else can change it.
 */
export class ContainerRoot {
  readonly #root: string;
  readonly #mountPoints: ReadonlySet<string | undefined>;
  #steps = 0;

  /** The node does not see what is mounted at `mountPoints`, but only what lies beneath. */
  constructor(root: string, mountPoints: readonly string[] = []) {
    this.#root = root;
    this.#mountPoints = new Set(mountPoints.map((path) => this.realPath(path)));
  }

  /** The container's path with no link in it. Undefined if it leads to nothing. */
  realPath(path: string): string | undefined {
    try {
      const real = this.#follow(path);
      lstatSync(join(this.#root, real));
      return real;
    } catch (error) {
      if (this.#steps > MAX_STEPS) throw error;
      return undefined;
    }
  }

  /** Whether a mount hides this path, which has no link among its folders, from the container. */
  isCovered(path: string): boolean {
    return path !== '/' && (this.#mountPoints.has(path) || this.isCovered(dirname(path)));
  }

  /** The names in a folder that are `wanted`, sorted, up to a limit. Empty if it is no folder. */
  list(folder: string, wanted: (entry: Dirent) => boolean): string[] {
    const real = this.realPath(folder);
    if (real === undefined || !lstatSync(join(this.#root, real)).isDirectory()) return [];
    const names: string[] = [];
    const dir = opendirSync(join(this.#root, real));
    try {
      for (let entry; names.length < MAX_LISTED && (entry = dir.readSync());) {
        this.#spend(1);
        if (wanted(entry)) names.push(entry.name);
      }
    } finally {
      dir.closeSync();
    }
    return names.sort();
  }

  /** The node's path of a regular file. To open anything else could block, or reach a device. */
  fileOnNode(path: string): string {
    const file = this.#resolve(path);
    if (!lstatSync(file, { throwIfNoEntry: false })?.isFile()) throw new Error('it is not a regular file');
    return file;
  }

  /** Undefined if there is no such file. */
  read(path: string, maxBytes: number): Buffer | undefined {
    const file = this.#resolve(path);
    const stats = lstatSync(file, { throwIfNoEntry: false });
    if (!stats) return undefined;
    if (!stats.isFile()) throw new Error('it is not a regular file');
    if (stats.size > maxBytes) throw new Error(`it has more than ${maxBytes} bytes`);
    return readFileSync(file);
  }

  write(path: string, content: Buffer | string): void {
    this.#replace(path, (temporary) => writeFileSync(temporary, content, { flag: 'wx', mode: 0o644 }));
  }

  link(path: string, target: string): void {
    this.#replace(path, (temporary) => symlinkSync(target, temporary));
  }

  hardLink(path: string, file: string): void {
    this.#replace(path, (temporary) => linkSync(this.fileOnNode(file), temporary));
  }

  /** Removes a link itself, and not what it leads to. */
  remove(path: string): void {
    rmSync(join(this.#resolve(dirname(path)), basename(path)), { force: true });
  }

  /** A rename replaces a link instead of following it, and a full disk leaves the old file whole. */
  #replace(path: string, create: (temporary: string) => void): void {
    const folder = this.#resolve(dirname(path));
    mkdirSync(folder, { recursive: true, mode: 0o755 });
    const temporary = join(folder, '.kube-ration.tmp');
    rmSync(temporary, { force: true });
    try {
      create(temporary);
      renameSync(temporary, join(folder, basename(path)));
    } finally {
      rmSync(temporary, { force: true });
    }
  }

  /** A path on the node that has no link below the root. */
  #resolve(path: string): string {
    return join(this.#root, this.#follow(path));
  }

  #spend(steps: number): void {
    if ((this.#steps += steps) > MAX_STEPS)
      throw new Error(`the search of the image for libcuda takes more than ${MAX_STEPS} steps`);
  }

  #follow(path: string): string {
    const ahead = path.split('/');
    let reached = '/';
    for (let links = 0, name; (name = ahead.shift()) !== undefined;) {
      // `join` stops `..` at the top, as the kernel does at a process's root.
      const next = join(reached, name);
      this.#spend(Math.ceil(next.length / 64));
      const onNode = join(this.#root, next);
      if (next === '/' || !lstatSync(onNode, { throwIfNoEntry: false })?.isSymbolicLink()) {
        reached = next;
        continue;
      }
      if (++links > MAX_LINKS) throw new Error(`${path} leads through too many links`);
      const target = readlinkSync(onNode);
      if (target.startsWith('/')) reached = '/';
      ahead.unshift(...target.split('/'));
    }
    return reached;
  }
}
