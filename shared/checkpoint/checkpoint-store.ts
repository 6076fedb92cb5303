import { type FileHandle, mkdir } from 'node:fs/promises';
import { dirname } from 'node:path';
import { pause } from '../service/backoff.js';
import { readBounded } from '../service/bounded-read.js';
import { codeOf, messageOf, RationError } from '../service/ration-error.js';
import { writeFileAtomic } from './atomic-file.js';
import {
  type CheckpointFormat,
  corruptCheckpoint,
  decodeCheckpoint,
  encodeCheckpoint,
  MAX_CHECKPOINT_BYTES,
} from './checkpoint-format.js';
import { isLockOn, tryLock } from './file-lock.js';
import { stampOf } from './file-stamp.js';

const LOCK_RETRY_MS = 50;

/** How to wait for another writer, as the new agent does in a rolling update. */
export interface LockWait {
  signal: AbortSignal;
  /** Called once, if the wait is needed. */
  onWait?: () => void;
}

/** State that outlives the process, with one writer at a time. */
export class CheckpointStore<T> {
  readonly #format: CheckpointFormat<T>;
  #lock: FileHandle;
  #value: T;
  /** `value`, encoded. */
  #text: string | undefined;
  /** Of the file, when it was last read or written. */
  #stamp: string | undefined;
  #lastWrite: Promise<unknown> = Promise.resolve();
  #closed = false;

  private constructor(
    readonly path: string,
    format: CheckpointFormat<T>,
    lock: FileHandle,
    value: T,
  ) {
    this.#format = format;
    this.#lock = lock;
    this.#value = value;
    this.#stamp = stampOf(path);
  }

  /**
   * A missing or empty file gives fresh state. Opening never writes the file, so it throws `corrupt` or
   * `newer` with nothing lost. While another writer has it open this throws `locked`, unless `wait` is given.
   */
  static async open<T>(
    path: string,
    format: CheckpointFormat<T>,
    wait?: LockWait,
  ): Promise<CheckpointStore<T>> {
    const lock = await acquire(path, wait);
    try {
      const bytes = await readCheckpoint(path);
      const value = bytes?.length ? decodeCheckpoint(format, bytes, path) : format.fresh();
      return new CheckpointStore(path, format, lock, value);
    } catch (error) {
      await lock.close();
      throw error;
    }
  }

  /** What is on disk. Treat it as read-only. */
  get value(): T {
    return this.#value;
  }

  /**
   * Saves one decision. `decide` sees the result of all earlier updates and returns the new state without
   * changing the old. `value` moves only once the write is durable; an equal state is not written.
   */
  update(decide: (current: T) => T): Promise<T> {
    return this.#enqueue(async () => {
      const next = decide(this.#value);
      if (next === this.#value) return next;
      const text = encodeCheckpoint(this.#format, next);
      if (text === (this.#text ??= encodeCheckpoint(this.#format, this.#value))) return this.#value;
      // State that the next start would refuse must fail now, while the file is still good.
      if (Buffer.byteLength(text) > MAX_CHECKPOINT_BYTES) {
        throw new RationError(
          'invalid',
          `refusing to save ${this.path}: it is over the limit of ${MAX_CHECKPOINT_BYTES} bytes`,
        );
      }
      const readable = this.#format.schema.safeParse(JSON.parse(JSON.stringify(next)));
      if (!readable.success) {
        throw new RationError('invalid', `refusing to save ${this.path}: ${readable.error.message}`);
      }
      await this.#write(text);
      [this.#value, this.#text] = [next, text];
      return next;
    });
  }

  /**
   * Writes `value` again if the file has been deleted or changed, and says whether it did. It rejects if that fails, or
   * with `locked` if the lock file was deleted and another writer has made a new one.
   */
  repair(): Promise<boolean> {
    return this.#enqueue(async () => {
      if (stampOf(this.path) === this.#stamp) {
        await this.#keepLock();
        return false;
      }
      await this.#write((this.#text ??= encodeCheckpoint(this.#format, this.#value)));
      return true;
    });
  }

  /** Finishes the writes under way, then lets the next writer in. */
  async close(): Promise<void> {
    this.#closed = true;
    await this.#lastWrite;
    await this.#lock.close();
  }

  #enqueue<R>(step: () => Promise<R>): Promise<R> {
    if (this.#closed) return Promise.reject(new RationError('unavailable', `${this.path} is closed`));
    const result = this.#lastWrite.then(step);
    this.#lastWrite = result.catch(() => undefined);
    return result;
  }

  async #write(text: string): Promise<void> {
    try {
      await this.#keepLock();
      await writeFileAtomic(this.path, text);
    } catch (cause) {
      if (codeOf(cause) === 'locked') throw cause;
      throw new RationError('unavailable', `cannot save ${this.path}: ${messageOf(cause)}`, { cause });
    }
    this.#stamp = stampOf(this.path);
  }

  /** A lock on a deleted file keeps nobody out. */
  async #keepLock(): Promise<void> {
    if (isLockOn(`${this.path}.lock`, this.#lock)) return;
    const lost = this.#lock;
    this.#lock = await acquire(this.path, undefined);
    await lost.close();
  }
}

async function readCheckpoint(path: string): Promise<Buffer | undefined> {
  try {
    return await readBounded(path, MAX_CHECKPOINT_BYTES);
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    if (codeOf(error) !== 'invalid') throw error;
    throw corruptCheckpoint(path, messageOf(error).replace(path, 'it'));
  }
}

async function acquire(path: string, wait: LockWait | undefined): Promise<FileHandle> {
  for (let attempt = 0; ; attempt++) {
    await mkdir(dirname(path), { recursive: true });
    const lock = await tryLock(`${path}.lock`);
    if (lock) return lock;
    if (!wait) {
      throw new RationError(
        'locked',
        `another process is writing ${path}: stop it, or use another --state-dir`,
      );
    }
    if (attempt === 0) wait.onWait?.();
    await pause(LOCK_RETRY_MS, wait.signal);
    wait.signal.throwIfAborted();
  }
}
