import { execFile } from 'node:child_process';
import { hash } from 'node:crypto';
import { mkdir, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { stampOf } from '../../shared/checkpoint/file-stamp.js';
import { hostMayExecute } from '../../shared/node/host-exec.js';
import { readBounded } from '../../shared/service/bounded-read.js';
import { coalesce, codeOf, ignoring, type Logger, messageOf } from '../../shared/service/index.js';
import { hookErrorPath, hookFolders, hookPlace, type HookPlaceOptions } from './hook-place.js';
import { builtHookProgram, HOOK_PROGRAM } from './hook-program.js';
import { replaceFile } from './mounted-folder.js';
import { isMounted, isSharedWithNode, mountOnNode } from './tmpfs.js';

const PROBE_TIMEOUT_MS = 60_000;
const MODE = 0o755;
/** Room for the programs of many releases, at under 1 MiB each. */
const TMPFS = { bytes: 32 * 2 ** 20, inodes: 64, isExecutable: true };
/** A copy's name: its digest, or that alone for a folder that has Node in it. `--hook-dir` may hold other files too. */
const COPY = RegExp(`^\\.?[\\da-f]{16}(?:-${HOOK_PROGRAM}|\\.partial)?$`);

/** A program and its first arguments. */
export type HookCommand = readonly [string, ...string[]];

export interface HookFolderOptions extends HookPlaceOptions {
  /** If false, new specs have no hook, and it only looks after the copies that older specs name. */
  readonly isWanted: boolean;
  readonly log: Logger;
  /** Told once of each reason for which no hook can run. */
  readonly onProblem?: ((message: string) => void) | undefined;
}

/**
 * Copies of the hook's program that the host can run, as the agent's own lies in its container. Each is named for its
 * content: specs outlive an upgrade of the agent, and keep the copy that they name.
 */
export class HookFolder {
  readonly #options: HookFolderOptions;
  /** Resolves once the host's mounts have been read for the first time, and the copy has been tried. */
  readonly ready: Promise<void>;
  #copy: { readonly path: string; readonly stamp: string | undefined } | undefined;
  /** Our folders from which the host may run nothing. */
  #noexec: readonly string[] = [];
  #problem: string | undefined;

  /** Reads the host's mounts again, and makes the copy unless it is intact and may run. It never rejects. */
  readonly repair = coalesce(async () => {
    await this.#readMounts();
    if (this.#isIntact()) return;
    const failures: string[] = [];
    for (const dir of this.#options.isWanted ? await this.#places() : []) {
      this.#copy = await this.#install(dir).catch((error: unknown) => {
        failures.push(`from ${dir}: ${messageOf(error)}`);
        return undefined;
      });
      if (this.#copy) break;
    }
    // It may have mounted a tmpfs.
    if (this.#options.isWanted) await this.#readMounts();
    await this.#report(this.#copy || failures.length === 0 ? undefined : failures.join('; '));
  });

  /** Installs once `turn` has come. Call it only while holding the agent's state. */
  constructor(options: HookFolderOptions, turn = Promise.resolve()) {
    this.#options = options;
    this.ready = turn.then(this.repair);
  }

  /** What runs one of the program's hooks. A deleted copy is made again. Undefined if no hook can run here. It never rejects. */
  async command(hook: 'linker' | 'driver-limit'): Promise<HookCommand | undefined> {
    await this.ready;
    if (this.#copy && !this.#isIntact()) await this.repair();
    return this.#copy && [this.#copy.path, hook];
  }

  /** Whether the host's mounts keep it from running a program that a spec names. */
  isForbidden(program: string): boolean {
    return this.#noexec.some((dir) => program.startsWith(`${dir}/`));
  }

  /** Removes each copy that is not the current one, and has none of the programs `inUse`. */
  async sweep(inUse: readonly string[]): Promise<void> {
    await this.ready;
    const { hookDir } = this.#options;
    const dirs = [
      ...Object.values(hookFolders(this.#options)),
      ...(hookDir === undefined ? [] : [resolve(hookDir)]),
    ];
    const isNeeded = (copy: string): boolean =>
      copy === this.#copy?.path || inUse.some((path) => `${path}/`.startsWith(`${copy}/`));
    for (const dir of dirs) {
      const names = (await readdir(dir).catch(ignoring('ENOENT', 'ENOTDIR', 'EACCES'))) ?? [];
      for (const copy of names.filter((name) => COPY.test(name)).map((name) => join(dir, name)))
        if (!isNeeded(copy)) await rm(copy, { recursive: true, force: true });
    }
  }

  async #report(problem: string | undefined): Promise<void> {
    const { log, onProblem, stateDir } = this.#options;
    if (problem !== undefined && problem !== this.#problem) {
      const summary = "cannot run the linker hook, so an image's own libcuda may hide the driver's";
      log.warn({ reason: problem }, `${summary}; set --hook-dir`);
      onProblem?.(`${summary}; set --hook-dir. It fails ${problem}`);
    }
    this.#problem = problem;
    const path = hookErrorPath(stateDir);
    // Only doctor reads it, which has its own check of a state folder that cannot be written.
    await (problem === undefined ? rm(path, { force: true }) : writeFile(path, problem)).catch(
      () => undefined,
    );
  }

  #isIntact(): boolean {
    try {
      const copy = this.#copy;
      return copy !== undefined && copy.stamp === stampOf(copy.path) && !this.isForbidden(copy.path);
    } catch {
      return false;
    }
  }

  async #readMounts(): Promise<void> {
    const { hookDir, procRoot } = this.#options;
    const noexec: string[] = [];
    for (const dir of Object.values(hookFolders(this.#options))) {
      const isChosen = hookDir !== undefined && resolve(hookDir) === dir;
      if (!isChosen && (await hostMayExecute(dir, procRoot)).value === false) noexec.push(dir);
    }
    this.#noexec = noexec;
  }

  /** The run folder also serves where the state folder fails for another reason, such as a full disk. */
  async #places(): Promise<Set<string>> {
    const { value } = await hookPlace(this.#options);
    return new Set(this.#options.hookDir === undefined ? [value, hookFolders(this.#options).inRun] : [value]);
  }

  async #install(dir: string): Promise<{ path: string; stamp: string | undefined }> {
    const built = builtHookProgram();
    const content = await readFile(built).catch((cause: unknown) => {
      throw new Error(
        `cannot read ${built} (${codeOf(cause) ?? ''}): install a C compiler and run \`npm run build\``,
      );
    });
    await mkdir(dir, { recursive: true, mode: 0o700 });
    if (this.#options.hookDir === undefined && dir === hookFolders(this.#options).inRun)
      await this.#prepareRunFolder(dir);
    const path = join(dir, `${hash('sha256', content).slice(0, 16)}-${HOOK_PROGRAM}`);
    const found = await readBounded(path, content.length).catch(ignoring('ENOENT', 'invalid'));
    if (!found?.equals(content) || ((await stat(path)).mode & 0o777) !== MODE)
      await replaceFile(path, content, { mode: MODE, sync: true });
    // A hook that cannot start would fail every GPU container.
    await promisify(execFile)(path, ['probe'], { env: {}, timeout: PROBE_TIMEOUT_MS });
    return { path, stamp: stampOf(path) };
  }

  /** /run is often noexec too. A tmpfs that we mount there is the node's, and outlasts the agent. */
  async #prepareRunFolder(dir: string): Promise<void> {
    const { procRoot } = this.#options;
    if (this.#noexec.includes(dir) && !isMounted(dir)) mountOnNode(dir, procRoot, TMPFS);
    if (!isSharedWithNode(dir, procRoot)) throw new Error('the host does not see that folder');
    const { value, evidence } = await hostMayExecute(dir, procRoot);
    if (value === false) throw new Error(evidence);
  }
}
