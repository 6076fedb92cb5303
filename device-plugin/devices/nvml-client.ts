import { type ChildProcess, fork } from 'node:child_process';
import { extname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { SMALL_ENGINE_FLAGS } from '../../shared/service/small-engine.js';
import {
  type GpuSample,
  type Inventory,
  inventory,
  type MemoryLimit,
  type MemoryLimitResult,
  memoryLimitResult,
  type NvmlCall,
  nvmlMessage,
  type NvmlRequest,
  type Released,
  samples,
  type Unwatched,
  unwatched,
  type Xid,
} from './nvml-messages.js';

/** One waits for Xid errors, and each wedged GPU may keep a few. */
const THREADS = 16;
/** Without persistence mode, the first call to a GPU wakes it, which takes seconds. */
const WAKING_MS = 10_000;
/** Without persistence mode, NVML's start wakes each GPU in turn, which takes seconds apiece. */
export const START_TIMEOUT_MS = 60_000;

interface Call {
  resolve(value: unknown): void;
  reject(error: Error): void;
}

/**
 * NVML, in a process of its own. A call to a wedged GPU may never return. In a thread it would pin one of
 * the four that serve file operations, or keep the agent from exiting; a process can be killed, and a new
 * one loads an upgraded driver afresh.
 */
export class NvmlClient {
  readonly #child: ChildProcess;
  readonly #calls = new Map<number, Call>();
  readonly #failure = new AbortController();
  #nextId = 0;
  #onXid: ((xid: Xid) => void) | undefined;
  /** Resolves once the process is gone, which one that is stuck inside the kernel may never be. */
  readonly exited: Promise<void>;

  constructor(library: string) {
    // Where the sources run unbuilt, the child needs this process's TypeScript loader.
    const extension = extname(import.meta.url);
    const loader =
      extension === '.ts' ? process.execArgv.filter((flag) => !flag.startsWith('--inspect')) : [];
    const program = new URL(`./nvml-process${extension}`, import.meta.url);
    this.#child = fork(fileURLToPath(program), [library], {
      execArgv: [...loader, ...SMALL_ENGINE_FLAGS],
      env: { ...process.env, UV_THREADPOOL_SIZE: String(THREADS) },
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    this.#child.on('message', (message) => this.#settle(message));
    this.exited = new Promise((resolve) => {
      this.#child.on('error', (cause) => {
        this.#fail(new Error(`cannot run NVML's process: ${cause.message}`, { cause }));
        if (this.#child.pid === undefined) resolve();
      });
      this.#child.on('exit', (status, signal) => {
        this.#fail(new Error(`NVML's process ended with ${signal ?? `status ${String(status)}`}`));
        resolve();
      });
    });
  }

  /** Aborts, with the error as its reason, once NVML has hung, crashed or been closed. */
  get failure(): AbortSignal {
    return this.#failure.signal;
  }

  /** It must come before the other calls. A GPU that takes `perGpuTimeoutMs` is left out as stuck. */
  async inventory(timeoutMs: number, perGpuTimeoutMs = WAKING_MS, released?: Released): Promise<Inventory> {
    return inventory.parse(await this.#ask({ call: 'inventory', perGpuTimeoutMs, released }, timeoutMs));
  }

  /**
   * A GPU that takes half of `timeoutMs` is reported as stuck. If all are, it is NVML that hangs.
   * `busySinceMs`, a time of day, asks for each process's utilisation since then.
   */
  async sample(uuids: string[], timeoutMs: number, busySinceMs?: number): Promise<GpuSample[]> {
    const perGpuTimeoutMs = timeoutMs / 2;
    const found = samples.parse(
      await this.#ask({ call: 'sample', uuids, perGpuTimeoutMs, busySinceMs }, timeoutMs),
    );
    if (found.length > 0 && found.every((each) => 'error' in each && each.cause === 'stuck')) {
      this.#fail(hung(perGpuTimeoutMs));
    }
    this.failure.throwIfAborted();
    return found;
  }

  /** A GPU that takes half of `timeoutMs` is reported as stuck. */
  async limitMemory(limit: MemoryLimit, timeoutMs: number): Promise<MemoryLimitResult> {
    return memoryLimitResult.parse(
      await this.#ask({ call: 'limit', limit, perGpuTimeoutMs: timeoutMs / 2 }, timeoutMs),
    );
  }

  /** Calls `onXid` for each Xid error of these GPUs from now on. Gives those that cannot be watched. */
  async watch(uuids: string[], onXid: (xid: Xid) => void, timeoutMs: number): Promise<Unwatched[]> {
    this.#onXid = onXid;
    return unwatched.parse(await this.#ask({ call: 'watch', uuids }, timeoutMs));
  }

  close(): void {
    this.#fail(new Error('NVML was closed'));
  }

  async #ask(request: NvmlRequest, timeoutMs: number): Promise<unknown> {
    this.failure.throwIfAborted();
    const timer = setTimeout(() => this.#fail(hung(timeoutMs)), timeoutMs);
    try {
      return await new Promise((resolve, reject) => {
        const call: NvmlCall = { id: this.#nextId++, request };
        this.#calls.set(call.id, { resolve, reject });
        this.#child.send(call);
      });
    } finally {
      clearTimeout(timer);
    }
  }

  #settle(message: unknown): void {
    const { data, error } = nvmlMessage.safeParse(message);
    if (!data) return this.#fail(error);
    if ('xid' in data) return this.#onXid?.(data);
    const call = this.#calls.get(data.id);
    this.#calls.delete(data.id);
    if ('error' in data) call?.reject(new Error(data.error));
    else call?.resolve(data.value);
  }

  #fail(error: Error): void {
    if (this.failure.aborted) return;
    this.#failure.abort(error);
    for (const call of this.#calls.values()) call.reject(error);
    this.#calls.clear();
    this.#child.kill('SIGKILL');
    this.#child.channel?.unref();
    this.#child.unref();
  }
}

function hung(ms: number): Error {
  return new Error(`NVML did not answer within ${ms / 1000} s; look for Xid errors in dmesg`);
}
