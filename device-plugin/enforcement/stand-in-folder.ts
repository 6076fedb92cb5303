import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { visiblePath } from '../../shared/node/driver-libraries-tree.js';
import { readBounded } from '../../shared/service/bounded-read.js';
import { codeOf, ignoring, messageOf, RationError } from '../../shared/service/index.js';
import type { Exposed, Installation } from '../devices/installation.js';
import { builtHookProgram } from '../cdi/hook-program.js';
import { replaceFile, sweepAway } from '../cdi/mounted-folder.js';
import { REAL_FOLDER, STAND_INS, type StandInNames } from '../native/stand-ins.js';

/** NVIDIA's OpenCL goes to the kernel driver by itself, so no stand-in could cap or pace it. */
const OPENCL = 'libnvidia-opencl.so';

/** Above the most that the program can make of a library. */
const MAX_LINK_LIBRARY_BYTES = 16 * 2 ** 20;

/** The driver's libraries as a container with a share has them. */
export interface StandInLibraries {
  readonly libraries: Installation['libraries'];
  /** What the names in `libraries` lead on to: each stand-in, and the driver's own file. */
  readonly realOnes: readonly Exposed[];
}

/** The content of each stand-in, by soname. */
export async function readStandIns(builtDir: string): Promise<Map<string, Buffer>> {
  const built = new Map<string, Buffer>();
  for (const { soname } of STAND_INS) {
    const path = join(builtDir, soname);
    const content = await readFile(path).catch((cause: unknown) => {
      const fix =
        'install a C compiler and run `npm run build`, or leave shares uncapped with --stand-in=false';
      throw new RationError('not-found', `cannot read ${path} (${codeOf(cause) ?? ''}): ${fix}`, { cause });
    });
    built.set(soname, content);
  }
  return built;
}

/** The library that lists the functions of the driver's `file`, and leads the loader to the stand-in. See link-library.h. */
function linkLibrary(file: string, { soname, standIn }: StandInNames): Promise<Buffer> {
  const args = ['link-library', visiblePath(file), soname, standIn];
  const options = { encoding: 'buffer', maxBuffer: MAX_LINK_LIBRARY_BYTES } as const;
  return new Promise((resolve, reject) => {
    execFile(builtHookProgram(), args, options, (cause, stdout, stderr) => {
      if (!cause) return resolve(stdout);
      const reason = stderr.toString().trim() || messageOf(cause);
      reject(new Error(`cannot read the driver's ${file}: ${reason}`, { cause }));
    });
  });
}

/**
 * Copies of the stand-ins that the runtime can mount, as the agent's own files may lie in its container.
 * Each is named for its content and never changes, since specs outlive an upgrade of the agent.
 */
export class StandInFolder {
  readonly #dir: string;
  readonly #built: ReadonlyMap<string, Buffer>;
  #current: { readonly driver: Installation; readonly installed: StandInLibraries } | undefined;
  /** The content of each file that `#current` has here, by path. */
  #contents: ReadonlyMap<string, Buffer> = new Map();

  constructor(dir: string, built: ReadonlyMap<string, Buffer>) {
    this.#dir = dir;
    this.#built = built;
  }

  async over(driver: Installation): Promise<StandInLibraries> {
    if (this.#current?.driver === driver) await this.repair();
    else this.#current = { driver, installed: await this.#install(driver) };
    return this.#current.installed;
  }

  /** Writes each current copy again that has been deleted. */
  async repair(): Promise<void> {
    for (const [path, content] of this.#contents) if (!existsSync(path)) await this.#write(path, content);
  }

  /** Removes each copy that is neither current nor among `inUse`. */
  async sweep(inUse: readonly string[]): Promise<void> {
    const needed = new Set([...inUse, ...this.#contents.keys()]);
    for (const name of (await readdir(this.#dir).catch(ignoring('ENOENT'))) ?? []) {
      if (!needed.has(join(this.#dir, name))) await sweepAway(join(this.#dir, name));
    }
  }

  async #install(driver: Installation): Promise<StandInLibraries> {
    const libraries = new Map([...driver.libraries].filter(([name]) => !name.startsWith(OPENCL)));
    const realOnes: Exposed[] = [];
    const contents = new Map<string, Buffer>();
    const keep = (name: string, content: Buffer): string => {
      const digest = createHash('sha256').update(content).digest('hex').slice(0, 16);
      const path = join(this.#dir, `${digest}-${name}`);
      contents.set(path, content);
      return path;
    };
    for (const names of STAND_INS) {
      const file = driver.libraries.get(names.soname);
      const content = this.#built.get(names.soname);
      if (file === undefined || !content) continue;
      const link = keep(names.stem, await linkLibrary(file, names));
      for (const [name, target] of driver.libraries) if (target === file) libraries.set(name, link);
      realOnes.push(
        { hostPath: file, containerPath: `${REAL_FOLDER}/${names.real}` },
        { hostPath: keep(names.soname, content), containerPath: `${REAL_FOLDER}/${names.standIn}` },
      );
    }
    for (const [path, content] of contents) {
      // EAGAIN: a container has leased it. The new file has no lease.
      const found = await readBounded(path, content.length).catch(ignoring('ENOENT', 'EAGAIN', 'invalid'));
      if (!found?.equals(content)) await this.#write(path, content);
    }
    this.#contents = contents;
    return { libraries, realOnes };
  }

  async #write(path: string, content: Buffer): Promise<void> {
    await mkdir(this.#dir, { recursive: true });
    await replaceFile(path, content, { mode: 0o755, sync: true });
  }
}
