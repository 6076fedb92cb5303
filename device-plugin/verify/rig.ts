import { access, constants, mkdir, rm, symlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { visiblePath } from '../../shared/node/driver-libraries-tree.js';
import { codeOf, RationError } from '../../shared/service/index.js';
import type { Installation } from '../devices/installation.js';
import { ShareFolders } from '../enforcement/share-folders.js';
import { readStandIns, StandInFolder } from '../enforcement/stand-in-folder.js';
import { LIMITS_MOUNT } from '../cdi/spec.js';
import { allocationId } from '../model/allocation.js';
import { LOAD_PROGRAM } from './load-program.js';
import { LoadProcess } from './load-process.js';

const MIB = 2 ** 20;
/**
 * What each context is charged, and what a share's limit has on top of its `mib` for it. The stand-in would add
 * what a context takes beyond that, so this is more than any takes, and the room is the same on every GPU.
 */
const CONTEXT_MIB = 2048;
/** Without persistence mode, the first context wakes the GPU, which takes seconds. */
const TIMEOUT_MS = 30_000;
/** `LIMITS_MOUNT` below the working folder. It has the same length, so it can take its place in a binary. */
const RELATIVE_MOUNT = LIMITS_MOUNT.slice(1).replace('/', '//');

export interface RigOptions {
  /** A folder of its own, which `close` removes. */
  dir: string;
  /** The folder with the built stand-ins and the load. */
  nativeDir: string;
  installation: Installation;
  uuid: string;
  /** If false, loads get the driver itself, as under `ration gpu --stand-in=false`. */
  standIn: boolean;
  /** How much longer than its work the load may take to answer. */
  timeoutMs?: number | undefined;
  signal: AbortSignal;
}

export interface Share {
  /** What its processes may allocate together. */
  readonly mib: number;
  readonly core: number;
  readonly coreLimit?: number | undefined;
  /** How many processes it will have. Default 1. */
  readonly processes?: number;
}

/**
 * Runs the load on one GPU, on the bare driver or in a share, with no container and no privilege. A share is a
 * working folder, with links where a container has mounts. The stand-ins are the shipped ones, with their one
 * absolute path made relative.
 */
export class Rig {
  readonly #options: RigOptions;
  readonly #folders: ShareFolders;
  #sharesMade = 0;
  readonly #running = new Set<LoadProcess>();
  readonly #onAbort = (): void => void this.endAll();
  #bare: Promise<LoadProcess> | undefined;

  private constructor(options: RigOptions) {
    this.#options = options;
    this.#folders = new ShareFolders(join(options.dir, 'limits'), join(options.dir, 'pages'));
    options.signal.addEventListener('abort', this.#onAbort);
  }

  static async open(options: RigOptions): Promise<Rig> {
    const { dir, nativeDir, installation, standIn } = options;
    const program = join(nativeDir, LOAD_PROGRAM);
    await access(program, constants.X_OK).catch((cause: unknown) => {
      const fix = 'install a C compiler and run `npm run build:native`';
      throw new RationError('not-found', `cannot run ${program} (${codeOf(cause) ?? ''}): ${fix}`, { cause });
    });
    if (!installation.libraries.has('libcuda.so.1')) {
      throw new RationError('not-found', 'the driver has no libcuda; `ration doctor` says what to install');
    }
    await linkAll(join(dir, 'bare'), installation.libraries);
    await linkAll(join(dir, 'shared'), standIn ? await standInLibraries(options) : installation.libraries);
    return new Rig(options);
  }

  /** A process on the bare driver that stays until `close`, for calibration. */
  bare(): Promise<LoadProcess> {
    return (this.#bare ??= this.startBare().catch((error: unknown) => {
      this.#bare = undefined;
      throw error;
    }));
  }

  startBare(): Promise<LoadProcess> {
    return this.#start(join(this.#options.dir, 'bare'), '.');
  }

  /** Makes a share, and gives what starts a process in it. */
  async createShare({
    mib,
    core,
    coreLimit = core,
    processes = 1,
  }: Share): Promise<() => Promise<LoadProcess>> {
    const { dir, uuid } = this.#options;
    const token = allocationId.parse(`share-${++this.#sharesMade}`);
    const mounts = await this.#folders.prepare(token, uuid);
    await this.#folders.writeLimits(token, {
      memoryBytes: (mib + processes * CONTEXT_MIB) * MIB,
      contextBytes: CONTEXT_MIB * MIB,
      unseenBytes: 0,
      unseenGeneration: 0n,
      core,
      coreLimit,
      page: token,
    });
    const limits = this.#folders.limitsFileOf(token);
    const files = mounts.map(({ containerPath, hostPath }) => [basename(containerPath), hostPath] as const);
    await linkAll(join(dir, token, RELATIVE_MOUNT), new Map([['limits', limits], ...files]));
    return () => this.#start(join(dir, token), '../shared');
  }

  /** Ends every process but that of `bare`, and takes the shares' pages away, so that the next ones are alone. */
  async clear(): Promise<void> {
    const bare = await this.#bare?.catch(() => undefined);
    await this.#end([...this.#running].filter((load) => load !== bare));
    await this.#folders.sweep(() => false);
  }

  /** Ends every process. The rig can be used again. */
  async endAll(): Promise<void> {
    this.#bare = undefined;
    await this.#end([...this.#running]);
  }

  async close(): Promise<void> {
    this.#options.signal.removeEventListener('abort', this.#onAbort);
    await this.endAll();
    await rm(this.#options.dir, { recursive: true, force: true });
  }

  async #end(loads: readonly LoadProcess[]): Promise<void> {
    await Promise.all(loads.map((load) => load.close().then(() => this.#running.delete(load))));
  }

  /** `libraries` is relative, as the loader would split a state folder's path at any colon in it. */
  async #start(cwd: string, libraries: string): Promise<LoadProcess> {
    const { dir, nativeDir, uuid, timeoutMs = TIMEOUT_MS, signal } = this.#options;
    signal.throwIfAborted();
    const env = {
      // The image has its C library on that path.
      LD_LIBRARY_PATH: [libraries, process.env.LD_LIBRARY_PATH].filter(Boolean).join(':'),
      CUDA_VISIBLE_DEVICES: uuid,
      CUDA_CACHE_PATH: join(dir, 'compiled'),
    };
    const load = new LoadProcess({ program: join(nativeDir, LOAD_PROGRAM), cwd, env, timeoutMs });
    this.#running.add(load);
    const found = await load.started();
    if (found !== uuid)
      throw new RationError('unavailable', `CUDA gave the load ${found} instead of ${uuid}`);
    return load;
  }
}

/** The libraries of a container with a share, by name. */
async function standInLibraries({ dir, nativeDir, installation }: RigOptions): Promise<Map<string, string>> {
  const built = await readStandIns(nativeDir);
  for (const [soname, content] of built) {
    built.set(
      soname,
      Buffer.from(content.toString('latin1').replaceAll(LIMITS_MOUNT, RELATIVE_MOUNT), 'latin1'),
    );
  }
  const { libraries, realOnes } = await new StandInFolder(join(dir, 'stand-ins'), built).over(installation);
  const real = realOnes.map(({ containerPath, hostPath }) => [basename(containerPath), hostPath] as const);
  return new Map([...libraries, ...real]);
}

async function linkAll(dir: string, targets: ReadonlyMap<string, string>): Promise<void> {
  await mkdir(dir, { recursive: true });
  for (const [name, target] of targets) await symlink(visiblePath(target), join(dir, name));
}
