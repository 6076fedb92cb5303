import { constants } from 'node:fs';
import { type FileHandle, open, statfs } from 'node:fs/promises';
import { codeOf, messageOf, RationError } from '../../shared/service/ration-error.js';
import { MIN_FILE_BYTES } from './file-size.js';

/** Node has no name for it. */
const O_TMPFILE = 0o20000000 | constants.O_DIRECTORY;

const REFUSALS: Partial<Record<string, string>> = {
  EINVAL: 'its filesystem has no direct IO (O_DIRECT)',
  ENOTSUP: 'its filesystem cannot make a file without a name (O_TMPFILE)',
  EROFS: 'it is mounted read-only',
  EACCES: 'this user may not write there',
};

export interface ScratchFile {
  handle: FileHandle;
  bytes: number;
}

/**
 * A sparse file for direct IO, of `maxBytes` or half the free room. It never has a name, so the kernel frees it
 * however the process ends.
 */
export async function openScratchFile(folder: string, maxBytes: number): Promise<ScratchFile> {
  const { bavail, bsize } = await statfs(folder);
  const bytes = Math.min(maxBytes, Math.floor((bavail * bsize) / 2));
  if (bytes < MIN_FILE_BYTES) {
    const [free, needed] = [bavail * bsize, 2 * MIN_FILE_BYTES].map((each) => Math.floor(each / 2 ** 20));
    throw new RationError('unavailable', `it has ${String(free)} MiB free, and needs ${String(needed)}`);
  }
  const flags = O_TMPFILE | constants.O_EXCL | constants.O_RDWR | constants.O_DIRECT;
  const handle = await open(folder, flags, 0o600).catch((cause: unknown) => {
    throw new RationError('unsupported', REFUSALS[codeOf(cause) ?? ''] ?? messageOf(cause), { cause });
  });
  try {
    // A filesystem does writes that extend a file one at a time.
    await handle.truncate(bytes);
  } catch (error) {
    await handle.close();
    throw error;
  }
  return { handle, bytes };
}
