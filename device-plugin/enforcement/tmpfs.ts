import { statfsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { systemCall } from '../native/system-calls.js';

const [MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT] = [2, 4, 8, 32];
const FLAGS = MS_NOSUID | MS_NODEV | MS_NOEXEC;
const MNT_DETACH = 2;

/** A block is a page of memory. Extended attributes count against the inodes, at 1 KiB for each. */
export interface TmpfsSize {
  readonly blocks: number;
  readonly inodes: number;
}

export function isMounted(dir: string): boolean {
  const stats = statSync(dir, { throwIfNoEntry: false });
  return stats !== undefined && stats.dev !== statSync(dirname(dir)).dev;
}

export function mountTmpfs(dir: string, bytes: number, inodes: number): void {
  systemCall('mount', 'kube-ration', dir, 'tmpfs', FLAGS, `size=${bytes},nr_inodes=${inodes},mode=700`);
}

/** Containers keep what they have mounted of it. */
export function unmount(dir: string): void {
  systemCall('umount2', dir, MNT_DETACH);
}

export function usedOf(dir: string): TmpfsSize {
  const { blocks, bfree, files, ffree } = statfsSync(dir);
  return { blocks: blocks - bfree, inodes: files - ffree };
}

/** Throws `EINVAL` if more than that is in use. */
export function resize(dir: string, { blocks, inodes }: TmpfsSize): void {
  // No blocks would mean no limit.
  const options = `nr_blocks=${Math.max(blocks, 1)},nr_inodes=${inodes}`;
  systemCall('mount', '', dir, '', FLAGS | MS_REMOUNT, options);
}
