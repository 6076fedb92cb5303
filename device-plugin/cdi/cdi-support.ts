import { EventEmitter } from 'node:events';
import { realpath } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { CriClient } from '../../shared/cri/index.js';
import { coalesce, type Logger, pause } from '../../shared/service/index.js';

type Runtime = Pick<CriClient, 'features' | 'connection'>;

/**
 * Whether the runtime will read our CDI specs. One with CDI off ignores a container's devices, and starts it
 * without a GPU. A runtime that does not say is taken to have CDI, and one that is away to be as it last was.
 */
export class CdiSupport extends EventEmitter<{ change: [] }> {
  readonly #cri: Runtime;
  readonly #cdiDir: string;
  readonly #log: Logger;
  #problem: string | undefined;
  /** The connection over which `problem` was learnt. */
  #learntOn: symbol | undefined;

  /** Asks the runtime. It never rejects. */
  readonly check = coalesce(async () => {
    const { connection } = this.#cri;
    const features = await this.#cri.features().catch(() => undefined);
    if (!features) return;
    const problem = await explain(features, this.#cdiDir);
    this.#learntOn = connection;
    if (problem === this.#problem) return;
    this.#problem = problem;
    if (problem) this.#log.warn({ reason: problem }, 'no GPU container can start');
    else this.#log.info('the runtime has CDI');
    this.emit('change');
  });

  constructor(cri: Runtime, cdiDir: string, log: Logger) {
    super();
    this.#cri = cri;
    this.#cdiDir = cdiDir;
    this.#log = log;
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  /** For a container that is about to start. A runtime's settings change only when it restarts. */
  async currentProblem(): Promise<string | undefined> {
    if (!this.#isCurrent()) await this.check();
    return this.#problem;
  }

  /** It asks while all is well too, less often: a proxy can hide the runtime's restart. */
  async run(intervalMs: number, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.check();
      await pause(this.#problem || !this.#isCurrent() ? intervalMs : 3 * intervalMs, signal);
    }
  }

  #isCurrent(): boolean {
    return this.#learntOn !== undefined && this.#learntOn === this.#cri.connection;
  }
}

async function explain(
  { cdi, cdiSpecDirs }: Awaited<ReturnType<CriClient['features']>>,
  cdiDir: string,
): Promise<string | undefined> {
  if (cdi === false) {
    return "the container runtime has CDI off; set enable_cdi = true in containerd's CRI plugin, and restart it";
  }
  if (!cdiSpecDirs || (await isAmongFolders(cdiDir, cdiSpecDirs))) return undefined;
  const read = cdiSpecDirs.join(', ') || 'no folder';
  return `the container runtime reads CDI specs from ${read}, not from ${cdiDir}; set --cdi-dir, or its cdi_spec_dirs`;
}

export async function isAmongFolders(folder: string, folders: readonly string[]): Promise<boolean> {
  return (await Promise.all(folders.map(canonical))).includes(await canonical(folder));
}

/** /var/run is /run on the node, whatever it is in our container. */
async function canonical(folder: string): Promise<string> {
  return (await realpath(folder).catch(() => resolve(folder))).replace(/^\/var\/run\//, '/run/');
}
