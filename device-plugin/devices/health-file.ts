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

const FORMAT: CheckpointFormat<HealthRecord> = {
  kind: 'gpu-health',
  version: 1,
  schema: record,
  fresh: () => ({ bootId: '', gpus: [] }),
};

/**
 * The GPUs and their faults, for the next run: an Xid is reported only once, and a lost GPU cannot say what it
 * was. Probes rebuild most of it, so trouble with this file is logged and stops nothing.
 */
export class HealthFile {
  readonly #store: CheckpointStore<HealthRecord>;
  readonly #bootId: string;
  readonly #log: Logger;

  private constructor(store: CheckpointStore<HealthRecord>, bootId: string, log: Logger) {
    this.#store = store;
    this.#bootId = bootId;
    this.#log = log;
  }

  static async open(path: string, procRoot: string, signal: AbortSignal, log: Logger): Promise<HealthFile> {
    const bootId = await readFile(join(procRoot, 'sys/kernel/random/boot_id'), 'utf8').catch(() => '');
    const store = await openOrSetAside(path, FORMAT, { signal }, ['corrupt', 'newer'], (keptAs, error) =>
      log.warn({ reason: messageOf(error), keptAs }, 'forgot the earlier health of the GPUs'),
    );
    return new HealthFile(store, bootId.trim(), log);
  }

  /** A reboot resets every GPU, so faults from before one are dropped. */
  get saved(): KnownGpu[] {
    const { bootId, gpus } = this.#store.value;
    return bootId === this.#bootId ? gpus : gpus.map(({ gpu }) => ({ gpu }));
  }

  save(gpus: readonly KnownGpu[]): void {
    this.#store
      .update(() => record.parse({ bootId: this.#bootId, gpus }))
      .catch((error: unknown) =>
        this.#log.warn({ reason: messageOf(error) }, 'cannot save the health of the GPUs'),
      );
  }

  close(): Promise<void> {
    return this.#store.close();
  }
}
