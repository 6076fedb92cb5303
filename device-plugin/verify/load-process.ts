import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import * as z from 'zod';
import { RationError } from '../../shared/service/index.js';

/** A killed process gives its context back within this time, unless it is stuck inside the driver. */
const EXIT_MS = 5000;
const MAX_STDERR = 2000;

/** How a step waits for its kernels: on its stream or its context, in a copy to the host or a free, or not at all. */
export type Ending = 'stream' | 'context' | 'copy' | 'free' | 'never';

/** What load/steps.c repeats, and for how long. */
export interface Run {
  readonly iterations: number;
  readonly blocks: number;
  readonly launches: number;
  readonly ending?: Ending;
  readonly graph?: boolean;
  /** Follows each kernel with an event, so that the window need not wait for a step's end. */
  readonly tracked?: boolean;
  /** Goes on after it has answered, until the process ends. */
  readonly endless?: boolean;
  /** The host's own work before each launch, and before each step. */
  readonly launchGapMs?: number;
  readonly stepGapMs?: number;
  /** How long it runs before the window, and the window's least length. */
  readonly settleMs: number;
  readonly windowMs: number;
}

const progress = z.object({
  kernels: z.number(),
  seconds: z.number(),
  fastestStepMs: z.number(),
  slowestStepMs: z.number(),
});
export type Progress = z.infer<typeof progress>;

/** `result` is the CUDA error that ended the taking, or 0. */
const taken = z.object({ mib: z.number(), result: z.number() });
export type Taken = z.infer<typeof taken>;

export interface LoadOptions {
  program: string;
  cwd: string;
  env: Readonly<Record<string, string>>;
  /** How much longer than its work an answer may take. */
  timeoutMs: number;
}

/** The load has not answered in time, and has been killed. */
export class LoadTimeout extends RationError {
  constructor(ms: number) {
    super('unavailable', `the load did not answer within ${ms / 1000} s; look for Xid errors in dmesg`);
  }
}

/** One process of the program in load/, which has a CUDA context of its own. */
export class LoadProcess {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #lines: AsyncIterator<string>;
  readonly #timeoutMs: number;
  /** Resolves, with the cause, once the process is gone. */
  readonly #ended: Promise<string>;

  constructor({ program, cwd, env, timeoutMs }: LoadOptions) {
    const child = (this.#child = spawn(program, { cwd, env }));
    this.#timeoutMs = timeoutMs;
    this.#lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    let stderr = '';
    child.stderr
      .setEncoding('utf8')
      .on('data', (text: string) => (stderr = (stderr + text).slice(-MAX_STDERR)));
    // A write to a process that has ended fails, and `#ended` gives the cause.
    child.stdin.on('error', () => undefined);
    this.#ended = new Promise((resolve) => {
      child.on('error', ({ message }) => resolve(`cannot run the load: ${message}`));
      child.on('close', (status, signal) =>
        resolve(stderr.trim() || `the load ended with ${signal ?? `status ${String(status)}`}`),
      );
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  /** Waits for its context, and gives the UUID of that GPU. It must come before the other calls. */
  async started(): Promise<string> {
    return (await this.#answer(z.object({ uuid: z.string() }))).uuid;
  }

  run(run: Run): Promise<Progress> {
    const { iterations, blocks, launches, ending = 'stream', graph, tracked, endless } = run;
    const { launchGapMs = 0, stepGapMs = 0, settleMs, windowMs } = run;
    const switches = [graph, tracked, endless].map((on) => (on ? 1 : 0));
    const seconds = [launchGapMs, stepGapMs, settleMs, windowMs].map((ms) => ms / 1000);
    this.#send('run', iterations, blocks, launches, ending, ...switches, ...seconds);
    return this.#answer(progress, settleMs + windowMs);
  }

  /** Takes up to `mib` by one allocation path, a piece at a time, until one is refused. */
  take(path: string, mib: number, pieceMib: number): Promise<Taken> {
    this.#send('take', path, pieceMib, Math.floor(mib / pieceMib));
    return this.#answer(taken);
  }

  /** Frees all that it has taken. */
  async release(): Promise<void> {
    this.#send('release');
    await this.#answer(z.object({}));
  }

  async freeMib(): Promise<number> {
    this.#send('free');
    return (await this.#answer(z.object({ mib: z.number() }))).mib;
  }

  /** Kills it. A process that is stuck inside the driver outlives that, and is left behind. */
  async close(): Promise<void> {
    const child = this.#child;
    child.kill('SIGKILL');
    await within(EXIT_MS, this.#ended).catch(() => {
      for (const pipe of [child.stdin, child.stdout, child.stderr]) pipe.destroy();
      child.unref();
    });
  }

  #send(...words: readonly (string | number)[]): void {
    this.#child.stdin.write(`${words.join(' ')}\n`);
  }

  async #answer<T>(schema: z.ZodType<T>, workMs = 0): Promise<T> {
    const read = async (): Promise<T> => {
      for (let line = await this.#lines.next(); !line.done; line = await this.#lines.next()) {
        // The driver may print lines of its own.
        if (line.value.startsWith('{')) return schema.parse(JSON.parse(line.value));
      }
      throw new RationError('unavailable', await this.#ended);
    };
    return within(workMs + this.#timeoutMs, read()).catch((error: unknown) => {
      this.#child.kill('SIGKILL');
      throw error;
    });
  }
}

function within<T>(ms: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new LoadTimeout(ms)), ms);
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
