import { constants, existsSync, readdirSync, readFileSync, statSync, watch } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, ignoring, messageOf, RationError } from '../service/ration-error.js';

/** A cgroup that is being removed answers ENODEV. */
const GONE = ['ENOENT', 'ENODEV', 'ENOTDIR'];
const UTF8 = { encoding: 'utf8' } as const;

/**
 * All access to cgroupfs goes through this class. A cgroup or file that is gone throws `not-found`. Reads are synchronous: they wait
 * for no device, and cost a tenth of a trip through the thread pool.
 */
export class CgroupFs {
  #failedWrites = 0;

  /** How many writes have failed so far, other than to a cgroup that had gone. */
  get failedWrites(): number {
    return this.#failedWrites;
  }

  read(dir: string, file: string): Promise<string> {
    return reading(`${dir}/${file}`, (path) => readFileSync(path, UTF8));
  }

  /** The text of `cgroup.procs` if `dir` has no children and the file can be read, else `undefined`. */
  procsOfLeaf(dir: string): string | undefined {
    try {
      // A folder has a link from its parent, one from itself and one from each child.
      return statSync(dir).nlink === 2 ? readFileSync(`${dir}/cgroup.procs`, UTF8) : undefined;
    } catch {
      return undefined;
    }
  }

  /** Throws `unsupported` if the kernel refuses the line. */
  async write(dir: string, file: string, line: string): Promise<void> {
    const path = join(dir, file);
    try {
      await this.writeLine(path, `${line}\n`);
    } catch (cause) {
      if (existsSync(dir)) this.#failedWrites++;
      const errno = codeOf(cause);
      const code = errno === 'ENOENT' ? 'not-found' : 'unsupported';
      const hint = errno === 'EROFS' ? '; mount the cgroup tree read-write' : '';
      throw new RationError(code, `cannot write "${line}" to ${path}: ${errno ?? messageOf(cause)}${hint}`, {
        cause,
      });
    }
  }

  // No O_CREAT: a wrong path must fail. The kernel takes one rule per write, and may block on it.
  protected async writeLine(path: string, line: string): Promise<void> {
    const handle = await open(path, constants.O_WRONLY);
    try {
      await handle.write(line);
    } finally {
      await handle.close();
    }
  }

  async exists(path: string): Promise<boolean> {
    return (await reading(path, (each) => statSync(each)).catch(ignoring('not-found'))) !== undefined;
  }

  /** The folders of the cgroups directly below `dir`. */
  async children(dir: string): Promise<string[]> {
    const entries = await reading(dir, (path) => readdirSync(path, { withFileTypes: true }));
    return entries.filter((entry) => entry.isDirectory()).map((entry) => join(dir, entry.name));
  }

  /** `dir` and every cgroup below it, parents first. */
  async subtree(dir: string): Promise<string[]> {
    const children = await this.children(dir);
    const below = await Promise.all(
      children.map((child) => this.subtree(child).catch(ignoring('not-found'))),
    );
    return [dir, ...below.flatMap((dirs) => dirs ?? [])];
  }

  /** Calls `onChange` when a cgroup directly below `dir` is made or removed. Returns what ends the watch. */
  watchChildren(dir: string, onChange: () => void): () => void {
    try {
      const watcher = watch(dir, { persistent: false }, (event) => {
        if (event === 'rename') onChange();
      });
      watcher.on('error', onChange);
      return () => watcher.close();
    } catch (cause) {
      throw readFailure(dir, cause);
    }
  }
}

function reading<T>(path: string, read: (path: string) => T): Promise<T> {
  try {
    return Promise.resolve(read(path));
  } catch (cause) {
    return Promise.reject(readFailure(path, cause));
  }
}

function readFailure(path: string, cause: unknown): RationError {
  const errno = codeOf(cause) ?? messageOf(cause);
  const code = GONE.includes(errno) ? 'not-found' : errno === 'ENOTSUP' ? 'unsupported' : 'unreadable';
  return new RationError(code, `cannot read ${path}: ${errno}`, { cause });
}
