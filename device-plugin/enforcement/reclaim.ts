import { type PodMemory, sumOf } from '../usage/memory-account.js';
import type { OwnedProcess } from '../usage/usage.js';
import { bytesBeyondOverhead } from '../usage/overhead.js';
import { offenderOf, type Use } from './overuse.js';
import type { Share } from '../model/allocation.js';

/** A container that has stayed above its share. */
export interface Offender {
  readonly share: Share;
  readonly use: Use<OwnedProcess>;
}

/** A process to end. */
export interface Reclaim<O extends Offender> {
  readonly offender: O;
  readonly process: OwnedProcess;
  /** The UIDs of the other pods, whose allocated memory it holds. */
  readonly neighbours: readonly string[];
}

/**
 * The processes to end so that the pods of one GPU, which have `roomBytes` together, can each reach their allocation.
 * The container that is furthest above its share goes first, and it stops as soon as the rest fit. A container
 * within its share and the driver's overhead is never chosen, nor one that takes only from its own pod.
 */
export function planReclaim<O extends Offender>(
  pods: readonly PodMemory[],
  roomBytes: number,
  offenders: readonly O[],
): Reclaim<O>[] {
  const chosen: Reclaim<O>[] = [];
  const isLeft = (process: OwnedProcess): boolean => !chosen.some((each) => each.process === process);
  for (;;) {
    const now = pods.map((pod) => {
      const freed = sumOf(chosen, ({ offender, process }) =>
        offender.share.podUid === pod.uid ? process.memoryBytes : 0,
      );
      return { ...pod, usedBytes: pod.usedBytes - freed };
    });
    const freeBytes = Math.max(0, roomBytes - sumOf(now, (pod) => pod.usedBytes));
    const owed = now.filter((pod) => pod.usedBytes < pod.allocatedBytes);
    if (sumOf(owed, (pod) => pod.allocatedBytes - pod.usedBytes) <= freeBytes) return chosen;

    const [worst] = offenders
      .filter(({ share }) =>
        now.some((pod) => pod.uid === share.podUid && pod.usedBytes > pod.allocatedBytes),
      )
      .map((offender) => {
        const { share, use } = offender;
        const left = {
          ...use,
          processes: use.processes.filter(isLeft),
          bypassing: use.bypassing.filter(isLeft),
        };
        return { offender, process: offenderOf(left), overBytes: bytesBeyondOverhead(share, left) };
      })
      .sort((a, b) => b.overBytes - a.overBytes);
    if (!worst?.process || worst.overBytes === 0) return chosen;
    const neighbours = owed
      .map(({ uid }) => uid)
      .filter((uid) => !chosen.some(({ offender }) => offender.share.podUid === uid));
    chosen.push({ offender: worst.offender, process: worst.process, neighbours });
  }
}
