import { constants, existsSync } from 'node:fs';
import { open, readdir, stat } from 'node:fs/promises';
import { basename, dirname, join, relative } from 'node:path';
import { readBounded } from '../service/bounded-read.js';
import { resolveUnder } from './host-path.js';

const ELF_START = `\x7fELF\x02`;
const ELF_MACHINE = { at: 18, native: process.arch === 'arm64' ? 183 : 62 };

const absent = (): undefined => undefined;

/** The path by which this process opens a file of the host. A pod mounts only some folders, and sees the rest through pid 1. */
export function visiblePath(hostPath: string, view = '/proc/1/root'): string {
  return existsSync(hostPath) || !existsSync(view + hostPath) ? hostPath : view + hostPath;
}

/** A folder of the host, read as a root: an absolute link in it stays below it. What cannot be read counts as absent. */
export class FileTree {
  /**
   * @param root its path on the host, with no link in it
   * @param view what this process puts before a path of the host
   */
  constructor(
    readonly root: string,
    readonly view: string,
  ) {}

  /** The host's path of `path`, which is a path within the tree. It has no link in it, and need not exist. */
  async hostPath(path: string): Promise<string | undefined> {
    const within = await resolveUnder(this.view + this.root, path).catch(absent);
    return within && join(this.root, within.slice(1));
  }

  /** The path within the tree of one of the host. Undefined if it lies outside. */
  within(hostPath: string): string | undefined {
    const path = relative(this.root, hostPath);
    return `${path}/`.startsWith('../') ? undefined : `/${path}`;
  }

  async names(folder: string): Promise<string[]> {
    const path = await this.hostPath(folder);
    return path === undefined ? [] : namesIn(this.view + path);
  }

  /** Empty if there is no such file. */
  async read(file: string, maxBytes: number): Promise<Buffer> {
    const path = await this.hostPath(file);
    const bytes =
      path === undefined ? undefined : await readBounded(this.view + path, maxBytes).catch(absent);
    return bytes ?? Buffer.alloc(0);
  }
}

/** A driver's root, and the host around it. All paths here are the host's. */
export class DriverTree {
  constructor(
    readonly own: FileTree,
    readonly host: FileTree,
  ) {}

  names(folder: string): Promise<string[]> {
    return namesIn(this.own.view + folder);
  }

  /** What a folder below the root leads to. A link that leads to nothing within the root is followed on the host. */
  async folder(below: string): Promise<string | undefined> {
    const inRoot = await this.own.hostPath(below);
    if (inRoot !== undefined && existsSync(this.own.view + inRoot)) return inRoot;
    const onHost = this.host.within(join(this.own.root, below));
    return onHost && this.host.hostPath(onHost);
  }

  /**
   * The regular file that `path` leads to, unless it is built for another processor, as 32-bit copies are. A link is
   * followed within the root, as in a driver container; by name in its folder, as on GKE, whose links are for pods;
   * and on the host, as on NixOS.
   */
  async file(path: string): Promise<string | undefined> {
    const follow = async (tree: FileTree): Promise<string | undefined> => {
      const within = tree.within(path);
      return within && tree.hostPath(within);
    };
    const inRoot = await follow(this.own);
    const ways = [
      () => inRoot,
      () => inRoot && this.own.hostPath(join(this.own.within(dirname(path)) ?? '/', basename(inRoot))),
      () => follow(this.host),
    ];
    for (const way of ways) {
      const file = await way();
      if (file === undefined || !(await stat(this.own.view + file).catch(absent))?.isFile()) continue;
      return (await isForeign(this.own.view + file).catch(absent)) ? undefined : file;
    }
    return undefined;
  }
}

async function namesIn(folder: string): Promise<string[]> {
  return ((await readdir(folder).catch(absent)) ?? []).sort();
}

async function isForeign(path: string): Promise<boolean> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const { buffer } = await file.read(Buffer.alloc(ELF_MACHINE.at + 2)).finally(() => file.close());
  const start = buffer.toString('latin1', 0, ELF_START.length);
  if (!start.startsWith('\x7fELF')) return false;
  return start !== ELF_START || buffer.readUInt16LE(ELF_MACHINE.at) !== ELF_MACHINE.native;
}
