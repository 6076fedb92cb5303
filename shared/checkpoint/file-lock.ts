import { fstatSync, statSync } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { constants } from 'node:os';
import koffi from 'koffi';
import { RationError } from '../service/ration-error.js';

const LOCK_EX = 2;
const LOCK_NB = 4;

/**
 * Takes flock(2) on `path`, or returns `undefined` if another holds it. Closing the handle releases it, and
 * so does the holder's death. Unlike a pid file, it works between containers.
 */
export async function tryLock(path: string): Promise<FileHandle | undefined> {
  const flock = koffi.load(null).func('int flock(int fd, int operation)');
  const file = await open(path, 'a', 0o600);
  if (flock(file.fd, LOCK_EX | LOCK_NB) === 0) return file;
  const errno = koffi.errno();
  await file.close();
  if (errno === constants.errno.EWOULDBLOCK) return undefined;
  throw new RationError('unsupported', `cannot lock ${path} (errno ${errno}): keep it on a local filesystem`);
}

/** Whether `path` still names the file that `tryLock` opened. */
export function isLockOn(path: string, lock: FileHandle): boolean {
  const [held, named] = [fstatSync(lock.fd), statSync(path, { throwIfNoEntry: false })];
  return named?.ino === held.ino && named.dev === held.dev;
}
