import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import { readCheckpoint } from '../../shared/checkpoint/checkpoint-store.js';
import type { CheckpointFormat, CheckpointStore } from '../../shared/checkpoint/index.js';
import { type Logger, messageOf } from '../../shared/service/index.js';
import { gpu, type Released, released } from './nvml-messages.js';
import type { KnownGpu } from './gpu-health.js';
import { openOrSetAside } from './state-file.js';

const known = z.object({
  gpu,
  fault: z.string().optional(),
  relapses: z.int().min(0).optional(),
  recoveredAt: z.number().optional(),
});
// Release 0.1.0 wrote only `bootId` and `gpus`, and passes over the rest.
const record = z.object({
  bootId: z.string(),
  gpus: z.array(known),
  leftOut: z.array(known).optional(),
  annotations: z.record(z.string(), z.string()).optional(),
  released: released.optional(),
});
type HealthRecord = z.infer<typeof record>;

export const HEALTH_FORMAT: CheckpointFormat<HealthRecord> = {
  kind: 'gpu-health',
  version: 1,
  schema: record,
  fresh: () => ({ bootId: '', gpus: [] }),
};

export interface SavedDevices {
  readonly gpus: readonly KnownGpu[];
  /** Those that `--gpus` leaves out, and that have pods. */
  readonly leftOut: readonly KnownGpu[];
  /** The node's, which hold until the API server has shown them again. */
  readonly annotations: Readonly<Record<string, string>>;
  readonly released: Released | undefined;
}

/** The GPUs that the last agent let go of, and that may be in a reset just now. It takes no lock, and never rejects. */
export async function readReleased(path: string, procRoot: string): Promise<Released | undefined> {
  const stored = await readCheckpoint(path, HEALTH_FORMAT).catch(() => undefined);
  return stored && savedIn(stored, await readBootId(procRoot)).released;
}

async function readBootId(procRoot: string): Promise<string> {
  return (await readFile(join(procRoot, 'sys/kernel/random/boot_id'), 'utf8').catch(() => '')).trim();
}

/** A reboot resets every GPU and may renumber them, so only which there were outlasts one. */
function savedIn(stored: HealthRecord, bootId: string): SavedDevices {
  const { gpus, leftOut = [], annotations = {} } = stored;
  if (stored.bootId === bootId) return { gpus, leftOut, annotations, released: stored.released };
  const reset = ({ gpu }: KnownGpu): KnownGpu => ({ gpu });
  return { gpus: gpus.map(reset), leftOut: leftOut.map(reset), annotations, released: undefined };
}

/**
 * The GPUs and their faults, for the next run: an Xid is reported only once, and a lost GPU cannot say what it
 * was. Probes rebuild most of it, so trouble with this file stops nothing.
 */
export class HealthFile {
  readonly #store: CheckpointStore<HealthRecord>;
  readonly #bootId: string;
  #wanted: HealthRecord;

  private constructor(store: CheckpointStore<HealthRecord>, bootId: string) {
    this.#store = store;
    this.#bootId = bootId;
    this.#wanted = store.value;
  }

  static async open(path: string, procRoot: string, signal: AbortSignal, log: Logger): Promise<HealthFile> {
    const bootId = await readBootId(procRoot);
    const store = await openOrSetAside(
      path,
      HEALTH_FORMAT,
      { signal },
      ['corrupt', 'newer'],
      (keptAs, error) =>
        log.warn({ reason: messageOf(error), keptAs }, 'forgot the earlier health of the GPUs'),
    );
    return new HealthFile(store, bootId);
  }

  get saved(): SavedDevices {
    return savedIn(this.#store.value, this.#bootId);
  }

  async save(devices: SavedDevices): Promise<void> {
    this.#wanted = record.parse({ bootId: this.#bootId, ...devices });
    await this.repair();
  }

  /** Writes the file again if the last write failed, or it has been deleted or changed since. */
  async repair(): Promise<void> {
    // Both are queued at once, so that closing waits for both.
    await Promise.all([this.#store.update(() => this.#wanted), this.#store.repair()]);
  }

  close(): Promise<void> {
    return this.#store.close();
  }
}
