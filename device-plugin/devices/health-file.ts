import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import * as z from 'zod';
import type { CheckpointFormat, CheckpointStore } from '../../shared/checkpoint/index.js';
import { type Logger, messageOf } from '../../shared/service/index.js';
import { gpu } from './nvml-messages.js';
import type { KnownGpu } from './gpu-health.js';
import { openOrSetAside } from './state-file.js';

const record = z.object({
  bootId: z.string(),
  gpus: z.array(z.object({ gpu, fault: z.string().optional() })),
});
type HealthRecord = z.infer<typeof record>;

export const HEALTH_FORMAT: CheckpointFormat<HealthRecord> = {
  kind: 'gpu-health',
  version: 1,
  schema: record,
  fresh: () => ({ bootId: '', gpus: [] }),
};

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
    const bootId = await readFile(join(procRoot, 'sys/kernel/random/boot_id'), 'utf8').catch(() => '');
    const store = await openOrSetAside(
      path,
      HEALTH_FORMAT,
      { signal },
      ['corrupt', 'newer'],
      (keptAs, error) =>
        log.warn({ reason: messageOf(error), keptAs }, 'forgot the earlier health of the GPUs'),
    );
    return new HealthFile(store, bootId.trim());
  }

  /** A reboot resets every GPU, so faults from before one are dropped. */
  get saved(): KnownGpu[] {
    const { bootId, gpus } = this.#store.value;
    return bootId === this.#bootId ? gpus : gpus.map(({ gpu }) => ({ gpu }));
  }

  async save(gpus: readonly KnownGpu[]): Promise<void> {
    this.#wanted = record.parse({ bootId: this.#bootId, gpus });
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
