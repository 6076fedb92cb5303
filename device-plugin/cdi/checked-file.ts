import { hash } from 'node:crypto';
import { stampOf } from '../../shared/checkpoint/file-stamp.js';
import { readBounded, readBoundedSync } from '../../shared/service/bounded-read.js';
import { ignoring } from '../../shared/service/index.js';

/** A file that must have a given text. Once it has been read back, one stat shows whether it still has. */
export class CheckedFile {
  readonly #bytes: number;
  /** Kept in place of the text, which for a spec is tens of KiB. */
  readonly #digest: string;
  #stamp: string | undefined;

  constructor(
    readonly path: string,
    text: string,
  ) {
    this.#bytes = Buffer.byteLength(text);
    this.#digest = hash('sha256', text);
  }

  expects(text: string | Buffer): boolean {
    return hash('sha256', text) === this.#digest;
  }

  /** Whether it was read back, and has not been touched since. */
  get isUnchanged(): boolean {
    return this.#stamp !== undefined && this.#stamp === stampOf(this.path);
  }

  /** Whether it has its text. It is read only if it may have changed. */
  async matches(read = readSmallFile): Promise<boolean> {
    const stamp = stampOf(this.path);
    if (stamp === undefined || stamp === this.#stamp) return stamp !== undefined;
    // EAGAIN: a container holds a lease on the file.
    const bytes = await read(this.path, this.#bytes).catch(ignoring('ENOENT', 'EAGAIN', 'invalid'));
    this.#stamp = bytes && this.expects(bytes) ? stamp : undefined;
    return this.#stamp !== undefined;
  }

  async readBack(): Promise<void> {
    // The first read after a write can wait for the filesystem's journal.
    if (!(await this.matches(readBounded)))
      throw new Error(`${this.path} does not hold what was written to it; find what changes it`);
  }
}

/** A starting agent reads hundreds, and four trips to the thread pool for each would be much of its time. */
export function readSmallFile(path: string, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve) => resolve(readBoundedSync(path, maxBytes)));
}
