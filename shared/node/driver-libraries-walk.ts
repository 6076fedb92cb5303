import { lstat, opendir } from 'node:fs/promises';
import { join } from 'node:path';
import { unlessAborted } from '../service/unless-aborted.js';

export interface WalkLimits {
  readonly entries: number;
  readonly ms: number;
}

export const WALK_LIMITS: WalkLimits = { entries: 200_000, ms: 10_000 };

/** Libraries for linking, and CUDA's for a newer driver. Neither is the node's driver, whatever names them. */
export const NOT_THE_DRIVER = /^(?:stubs|(?:cuda-)?compat.*)$/;
/** Where images and pods' files are kept, and large folders that have no libraries. */
const NOT_ENTERED =
  /^(?:\..*|proc|sys|dev|tmp|containerd|containers|docker|kubelet|rancher|doc|man|locale|include|firmware|modules|node_modules|(?:site|dist)-packages)$/;
const [OTHERS_MAY_ENTER, OTHERS_MAY_WRITE] = [0o001, 0o002];

export interface Walk {
  /** Those with a wanted name in them, the shallowest first. */
  readonly folders: string[];
  /** The limit that ended it early, in words. */
  readonly cutShort: string | undefined;
}

/**
 * Looks for files below `starts`, level by level. The agent loads what it finds, as root. So the walk follows no link,
 * and enters no folder that is open for all to write, as volumes are, or closed to others, as runtimes' stores are.
 * `view` comes before each path that is opened. It never rejects.
 */
export async function walk(
  view: string,
  starts: readonly string[],
  wanted: RegExp,
  limits: WalkLimits,
): Promise<Walk> {
  const [queue, folders] = [[...starts], new Set<string>()];
  const deadline = AbortSignal.timeout(limits.ms);
  let entries = 0;
  const isOver = (): boolean => entries > limits.entries || deadline.aborted;

  async function read(folder: string): Promise<void> {
    const { mode } = await lstat(view + folder);
    if (!starts.includes(folder) && (mode & (OTHERS_MAY_ENTER | OTHERS_MAY_WRITE)) !== OTHERS_MAY_ENTER)
      return;
    const below: string[] = [];
    for await (const entry of await opendir(view + folder, { bufferSize: 1024 })) {
      entries++;
      if (isOver()) return;
      if (!entry.isDirectory()) {
        if (wanted.test(entry.name)) folders.add(folder);
      } else if (!NOT_ENTERED.test(entry.name) && !NOT_THE_DRIVER.test(entry.name)) below.push(entry.name);
    }
    for (const name of below.sort()) queue.push(join(folder, name));
  }

  async function readAll(): Promise<void> {
    for (const folder of queue) if (!isOver()) await read(folder).catch(() => undefined);
  }

  // A read of a network filesystem may never return.
  await unlessAborted(readAll(), deadline);
  const limit = entries > limits.entries ? `${limits.entries} entries` : `${limits.ms / 1000} s`;
  return { folders: [...folders], cutShort: isOver() ? limit : undefined };
}
