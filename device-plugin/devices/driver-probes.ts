import { isDeepStrictEqual } from 'node:util';
import type { Scope, Session } from './driver-session.js';
import { START_TIMEOUT_MS } from './nvml-client.js';
import type { GpuSample, Inventory } from './nvml-messages.js';

/** Every so many probes, it is checked whether the node's GPUs and the driver's files are still the same. */
const PROBES_PER_REVIEW = 12;

export interface Prober {
  /** Waits an interval, and gives a sample of each GPU. */
  probe(): Promise<readonly GpuSample[]>;
  /** As it is wanted now. */
  scope(): Scope;
  /** Whether a GPU that the node had is not in the driver's list. */
  missesGpu(): boolean;
  readonly callTimeoutMs: number | undefined;
}

/** Returns when NVML should be loaded afresh, from the same files or not, and throws when it has failed. */
export async function probeUntilStale(session: Session, prober: Prober): Promise<'hand over' | 'reload'> {
  const { client, scope, inventory, installation, readFiles } = session;
  let stuck = inventory.leftOut.some(isStuck);
  const isOutOfScope = (): boolean => !stuck && !isDeepStrictEqual(scope, prober.scope());
  for (let probes = 1; !isOutOfScope(); probes++) {
    const samples = await prober.probe();
    const failed = samples.filter((sample) => 'error' in sample);
    stuck = [...failed, ...inventory.leftOut].some(isStuck);
    if (failed.length > 0 && failed.length === samples.length) {
      throw new Error(`no GPU answers: ${failed.map(({ error }) => error).join('; ')}`);
    }
    if (probes % PROBES_PER_REVIEW !== 0) continue;

    if (!isDeepStrictEqual(await readFiles().catch(() => undefined), installation)) {
      if (stuck) throw new Error("the driver's files have changed while a GPU hangs; reboot the node");
      return 'reload';
    }
    // A process with a call stuck in the kernel cannot be replaced, and this one still serves the other GPUs.
    if (failed.some(isStuck)) continue;
    // NVML attaches to GPUs when it starts, so it may never see one that has come back.
    if (!stuck && (failed.length > 0 || inventory.leftOut.some(({ uuid }) => uuid === undefined)))
      return 'reload';
    if (!stuck && prober.missesGpu()) break;
    const now = await client.inventory(START_TIMEOUT_MS, prober.callTimeoutMs, scope.released);
    if (!now.leftOut.some(isStuck) && !isSameHardware(now, inventory)) return 'reload';
  }
  return 'hand over';
}

function isStuck({ cause }: { readonly cause?: string | undefined }): boolean {
  return cause === 'stuck';
}

/** Probes follow the compute mode, so a change of that needs no new NVML. */
function isSameHardware(one: Inventory, other: Inventory): boolean {
  const withoutModes = (inventory: Inventory): Inventory => ({
    ...inventory,
    gpus: inventory.gpus.map((gpu) => ({ ...gpu, computeMode: undefined })),
  });
  return isDeepStrictEqual(withoutModes(one), withoutModes(other));
}
