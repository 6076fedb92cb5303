import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import {
  constants,
  copyFile,
  cp,
  mkdir,
  readdir,
  readFile,
  rename,
  rm,
  stat,
  statfs,
  writeFile,
} from 'node:fs/promises';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import * as z from 'zod';
import { codeOf, ignoring, type Logger, messageOf } from '../../../shared/service/index.js';

/** Scripts are named by their path below this folder, and have the same path in a copy. */
const SCRIPT_ROOT = fileURLToPath(new URL('../..', import.meta.url));
const inLinker = (name: string): string => `cdi/linker/${name}.js`;
const LINKER_HOOK = inLinker('hook');
const LINKER_IMPORTS = [
  ...['container-config', 'container-root', 'cuda-compat', 'driver-copies', 'driver-entries'].map(inLinker),
  ...['forward-compatibility', 'ld-cache', 'printable'].map(inLinker),
  ...['elf-exports', 'link-library'].map(inLinker),
  'native/stand-ins.js',
];
const PROBE_TIMEOUT_MS = 60_000;
/** Failures to install that may pass, unlike a `noexec` mount. */
const DISK_FAILURES = ['ENOSPC', 'EDQUOT', 'EROFS', 'EIO', 'ENOENT', 'ENOTEMPTY'];
/** All of the hook's environment. Node would otherwise read the node's OpenSSL settings, and may reject them. */
export const HOOK_ENVIRONMENT = { OPENSSL_CONF: '/dev/null' };

const nodeReport = z.object({ sharedObjects: z.array(z.string()) });

/** A program and its first arguments. */
export type HookCommand = readonly [string, ...string[]];

interface Copy {
  readonly files: readonly string[];
  /** Gives the command that runs one of its scripts. */
  readonly commandFor: (script: string) => HookCommand;
}

/**
 * Copies of the hook that a runtime can run. The node may have no Node.js, and another C library, so each copy
 * has the agent's own, with its loader. Specs outlive an upgrade of the agent, and keep the copy that they name.
 */
export class HookFolder {
  readonly #dir: string;
  readonly #scripts: readonly string[];
  readonly #log: Logger;
  #copy: Promise<Copy | undefined>;
  /** The code of the last failure to install. */
  #failure: string | undefined;
  #libraries: readonly string[] | undefined;

  /**
   * Starts installing. Call it only while holding the agent's state.
   * `moreScripts` are other hooks and all that they import, by their paths below device-plugin/.
   */
  constructor(dir: string, log: Logger, moreScripts: readonly string[] = []) {
    this.#dir = dir;
    this.#scripts = [LINKER_HOOK, ...LINKER_IMPORTS, ...moreScripts];
    this.#log = log;
    this.#copy = this.#tryToInstall();
  }

  linkerCommand(): Promise<HookCommand | undefined> {
    return this.commandFor(LINKER_HOOK);
  }

  /** What runs one of the scripts. A deleted copy is made again. Undefined if no hook can run here. It never rejects. */
  async commandFor(script: string): Promise<HookCommand | undefined> {
    await this.repair();
    return (await this.#copy)?.commandFor(script);
  }

  /** Makes the copy again if any of its files has gone, or if the disk had failed. It never rejects. */
  async repair(): Promise<void> {
    const installing = this.#copy;
    const copy = await installing;
    const isDue = copy ? !copy.files.every(existsSync) : DISK_FAILURES.includes(this.#failure ?? '');
    if (isDue && this.#copy === installing) this.#copy = this.#tryToInstall();
    await this.#copy;
  }

  /** Removes each copy that is not the current one, and has none of the programs `inUse`. */
  async sweep(inUse: readonly string[]): Promise<void> {
    const needed = [...inUse, ...((await this.#copy)?.commandFor(LINKER_HOOK) ?? [])];
    for (const name of (await readdir(this.#dir).catch(ignoring('ENOENT', 'ENOTDIR'))) ?? []) {
      const copy = join(this.#dir, name);
      if (!needed.some((path) => path.startsWith(`${copy}/`)))
        await rm(copy, { recursive: true, force: true });
    }
  }

  async #tryToInstall(): Promise<Copy | undefined> {
    const last = this.#failure;
    try {
      const copy = await this.#install(this.#scripts);
      this.#failure = undefined;
      return copy;
    } catch (error) {
      this.#failure = codeOf(error) ?? 'unknown';
      if (this.#failure !== last) {
        this.#log.warn(
          { reason: messageOf(error) },
          `cannot run the linker hook from ${this.#dir}, so an image's own libcuda may hide the driver's; run \`ration doctor\``,
        );
      }
      return undefined;
    }
  }

  async #install(scripts: readonly string[]): Promise<Copy> {
    const libraries = (this.#libraries ??= nodeLibraries());
    const copy = join(this.#dir, await fingerprint(scripts, [process.execPath, ...libraries]));
    const names = libraries.map((path) => basename(path));
    const loader = names.find((name) => name.startsWith('ld-'));
    const files = ['node', 'package.json', ...names, ...scripts].map((name) => join(copy, name));
    const commandFor = (script: string): HookCommand => {
      const node = [join(copy, 'node'), join(copy, script)] as const;
      return loader ? [join(copy, loader), '--library-path', copy, ...node] : node;
    };
    try {
      await Promise.all(files.map((path) => stat(path)));
      await probe(commandFor(LINKER_HOOK));
    } catch {
      await fill(copy, scripts, libraries);
      await probe(commandFor(LINKER_HOOK));
    }
    return { files, commandFor };
  }
}

/** The libraries that Node needs in order to start, by the names under which it asked for them. */
function nodeLibraries(): string[] {
  // A report otherwise looks up the name of every socket's peer.
  Object.assign(process.report, { excludeNetwork: true });
  const { sharedObjects } = nodeReport.parse(process.report.getReport());
  return sharedObjects.filter((path) => /^\/.*\.so(\.\d+)*$/.test(path)).sort();
}

async function fingerprint(scripts: readonly string[], binaries: readonly string[]): Promise<string> {
  const hash = createHash('sha256');
  for (const path of scripts) hash.update(await readFile(join(SCRIPT_ROOT, path)));
  for (const path of binaries) {
    const { size, mtimeMs } = await stat(path);
    hash.update(`${path} ${size} ${mtimeMs}\n`);
  }
  return hash.digest('hex').slice(0, 16);
}

async function fill(copy: string, scripts: readonly string[], libraries: readonly string[]): Promise<void> {
  const partial = `${copy}.partial`;
  await rm(partial, { recursive: true, force: true });
  await mkdir(partial, { recursive: true, mode: 0o700 });
  try {
    await checkRoom(partial, [process.execPath, ...libraries]);
    await copyFile(process.execPath, join(partial, 'node'), constants.COPYFILE_FICLONE);
    for (const path of scripts) await cp(join(SCRIPT_ROOT, path), join(partial, path));
    for (const path of libraries)
      await copyFile(path, join(partial, basename(path)), constants.COPYFILE_FICLONE);
    await writeFile(join(partial, 'package.json'), '{ "type": "module" }\n');
    await rm(copy, { recursive: true, force: true });
    await rename(partial, copy);
  } finally {
    await rm(partial, { recursive: true, force: true });
  }
}

/** A copy that cannot fit would take the last room from the state files at each attempt. */
async function checkRoom(dir: string, files: readonly string[]): Promise<void> {
  const { blocks, bfree, bsize } = await statfs(dir);
  let bytes = 0;
  for (const path of files) bytes += (await stat(path)).size;
  // A filesystem with no limit has no blocks.
  if (blocks > 0 && bfree * bsize < bytes)
    throw Object.assign(new Error(`ENOSPC: it needs ${Math.ceil(bytes / 2 ** 20)} MiB`), { code: 'ENOSPC' });
}

/** A hook that cannot start would fail every GPU container, as on a noexec mount or after a power cut. */
async function probe([program, ...args]: HookCommand): Promise<void> {
  await promisify(execFile)(program, args, { env: HOOK_ENVIRONMENT, timeout: PROBE_TIMEOUT_MS });
}
