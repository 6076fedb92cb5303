import { existsSync, mkdirSync, statfsSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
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

export interface TmpfsOptions {
  readonly bytes: number;
  readonly inodes: number;
  readonly isExecutable?: boolean;
  /** The SELinux label of all its files. To label one later would take room. */
  readonly label?: string | undefined;
}

/** Mounts a tmpfs that the runtime sees too, or throws. */
export function mountOnNode(dir: string, procRoot: string, options: TmpfsOptions): void {
  // As process 1 the agent is in a pid namespace of its own, and would be comparing itself with itself.
  if (process.pid === 1 || !existsSync(join(procRoot, '1/root')))
    throw new Error("it cannot see the node's root");
  mkdirSync(dirname(dir), { recursive: true, mode: 0o700 });
  mkdirSync(dir, { recursive: true });
  const { bytes, inodes, isExecutable, label } = options;
  const data = `size=${bytes},nr_inodes=${inodes},mode=700${label ? `,context="${label}"` : ''}`;
  systemCall('mount', 'kube-ration', dir, 'tmpfs', isExecutable ? FLAGS & ~MS_NOEXEC : FLAGS, data);
  if (isSharedWithNode(dir, procRoot)) return;
  unmount(dir);
  throw new Error('its mounts do not reach the node');
}

/** Whether the node has the same filesystem at this path. */
export function isSharedWithNode(dir: string, procRoot: string): boolean {
  return statSync(join(procRoot, '1/root', dir), { throwIfNoEntry: false })?.dev === statSync(dir).dev;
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
