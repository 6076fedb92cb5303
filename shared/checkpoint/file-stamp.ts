import { statSync } from 'node:fs';
import { ignoring } from '../service/ration-error.js';

/**
 * A text that changes whenever the file does, or undefined if there is no file. The kernel changes a file's ctime at
 * every write, and no program can set it back. On a busy node a stat costs less than a trip to the thread pool, and it
 * waits for no lock.
 */
export function stampOf(path: string): string | undefined {
  try {
    const { size, ino, ctimeMs } = statSync(path);
    return `${size} ${ino} ${ctimeMs}`;
  } catch (error) {
    ignoring('ENOENT', 'ENOTDIR')(error);
    return undefined;
  }
}
