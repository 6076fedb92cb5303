import { constants } from 'node:fs';
import { open } from 'node:fs/promises';

// The layout is that of `struct usage_file` in native/usage-file.h.
const [CHARGED, GENERATION, SLOTS, SLOT_COUNT] = [0, 8, 16, 1024];
const SIZE = SLOTS + 8 * SLOT_COUNT;

/** What a container's stand-ins have charged to it. The container can write anything here, so it only ever affects itself. */
export interface UsageFile {
  readonly inode: bigint;
  readonly heldBytes: bigint;
  /** The sum of all charges ever made. */
  readonly chargedBytes: bigint;
  readonly generation: bigint;
}

/** What a truncated file lacks counts as zero. */
export async function readUsageFile(path: string): Promise<UsageFile> {
  // A lease that the container holds on the file would make a blocking open wait.
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const { buffer } = await file.read(Buffer.alloc(SIZE), 0, SIZE, 0);
    let heldBytes = 0n;
    // Most slots are empty, and the machine's byte order is the stand-in's.
    for (const slot of new BigUint64Array(buffer.buffer, SLOTS)) if (slot !== 0n) heldBytes += slot;
    const { ino: inode } = await file.stat({ bigint: true });
    const [chargedBytes, generation] = [buffer.readBigUInt64LE(CHARGED), buffer.readBigUInt64LE(GENERATION)];
    return { inode, heldBytes, chargedBytes, generation };
  } finally {
    await file.close();
  }
}

/**
 * How much of `usedBytes`, which NVML gave between the two readings, no wrapper has seen. It errs low: the file
 * is taken to have held, at that moment, all that it held before and all that was charged meanwhile.
 */
export function unseenBytes(usedBytes: number, before: UsageFile, after: UsageFile): number {
  const unseen =
    BigInt(usedBytes) - before.heldBytes - BigInt.asUintN(64, after.chargedBytes - before.chargedBytes);
  return unseen > 0n ? Number(unseen) : 0;
}

/** `PID INODE` for each lock in the text of /proc/locks. A process under the stand-in holds one on its usage file. */
export function lockHolders(procLocks: string): Set<string> {
  const locks = procLocks.matchAll(/^\d+: POSIX +\w+ +WRITE +(\d+) +[\da-f]+:[\da-f]+:(\d+) /gm);
  return new Set([...locks].map(([, pid = '', inode = '']) => `${pid} ${inode}`));
}
