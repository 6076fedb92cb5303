// The room that a usage file or a page takes. Its container may have done anything to it.
import { closeSync, constants, ftruncateSync, openSync, statSync } from 'node:fs';
import { ignoring } from '../../shared/service/index.js';
import { systemCall } from '../native/system-calls.js';

const FALLOC_FL_KEEP_SIZE = 1;

/**
 * Gives a file room for its first `bytes`, and leaves its size and content alone. To write to a mapped hole on a
 * full filesystem raises SIGBUS.
 */
export function reserve(path: string, bytes: number): void {
  if (statSync(path).blocks * 512 < bytes)
    whileOpen(path, (fd) => systemCall('fallocate', fd, FALLOC_FL_KEEP_SIZE, 0, bytes));
}

/** Frees the room that a file on a tmpfs takes beyond `bytes`. */
export function cutBack(path: string, bytes: number): void {
  const { size, blocks, blksize } = statSync(path);
  if (blocks * 512 <= Math.ceil(bytes / blksize) * blksize) return;
  // A smaller file may have room reserved past its end, which only a truncation that does not grow it frees.
  whileOpen(path, (fd) => ftruncateSync(fd, Math.min(size, bytes)));
}

function whileOpen(path: string, use: (fd: number) => unknown): void {
  try {
    const fd = openSync(path, constants.O_WRONLY | constants.O_NONBLOCK);
    try {
      use(fd);
    } finally {
      closeSync(fd);
    }
  } catch (error) {
    // It is leased, or its filesystem cannot reserve. The stand-in tries again before it maps the file.
    ignoring('EAGAIN', 'EINTR', 'ENOTSUP')(error);
  }
}
