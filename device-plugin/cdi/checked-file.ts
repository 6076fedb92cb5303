import { hash } from 'node:crypto';
import { constants, statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { ignoring } from '../../shared/service/index.js';

/**
 * A file that must have a given text. Once it has been read back, one stat shows whether it still has: the kernel
 * changes a file's ctime at every write, and no program can set it back.
 */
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

  expects(text: string): boolean {
    return hash('sha256', text) === this.#digest;
  }

  /** Whether it was read back, and has not been touched since. */
  get isUnchanged(): boolean {
    return this.#stamp !== undefined && this.#stamp === stampOf(this.path);
  }

  /** Whether it has its text. It is read only if it may have changed. */
  async matches(): Promise<boolean> {
    const stamp = stampOf(this.path);
    if (stamp === undefined || stamp === this.#stamp) return stamp !== undefined;
    // A lease that a container holds on the file would make a blocking open wait.
    const flag = constants.O_RDONLY | constants.O_NONBLOCK;
    const isRightSize = stamp.startsWith(`${this.#bytes} `);
    const text =
      isRightSize &&
      (await readFile(this.path, { encoding: 'utf8', flag }).catch(ignoring('ENOENT', 'EAGAIN')));
    this.#stamp = typeof text === 'string' && this.expects(text) ? stamp : undefined;
    return this.#stamp !== undefined;
  }

  async readBack(): Promise<void> {
    if (!(await this.matches()))
      throw new Error(`${this.path} does not hold what was written to it; find what changes it`);
  }
}

/** On a busy node a stat costs less than a trip to the thread pool, and it waits for no lock. */
function stampOf(path: string): string | undefined {
  try {
    const { size, ino, ctimeNs } = statSync(path, { bigint: true });
    return `${size} ${ino} ${ctimeNs}`;
  } catch (error) {
    ignoring('ENOENT', 'ENOTDIR')(error);
    return undefined;
  }
}
