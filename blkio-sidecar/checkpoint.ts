import * as z from 'zod';
import type { CheckpointFormat, CheckpointStore } from '../shared/checkpoint/index.js';
import { IO_KEYS } from '../shared/cgroup/index.js';
import { coalesce, type Logger, messageOf } from '../shared/service/index.js';
import type { LastGood } from './policy/annotations.js';

// Lists, not objects keyed by name: a volume may be called "constructor".
const lastGoodEntry = z.object({ uid: z.string(), values: z.record(z.string(), z.string()) });
const podEntry = z.object({
  uid: z.string(),
  /** The limits that we may have written. Never the device, whose number may be another's by the next start. */
  owned: z.array(z.object({ volume: z.string(), keys: z.array(z.enum(IO_KEYS)) })),
  /** The last valid annotation values of the pod and its claims. */
  lastGood: z.array(lastGoodEntry),
  /** Digests of the Events last sent, so that a restart repeats none. */
  announced: z.array(z.object({ subject: z.string(), digest: z.string() })),
});
const checkpointSchema = z.object({
  pods: z.array(podEntry),
  storageClasses: z.array(lastGoodEntry),
  /** Claims whose pod has gone, oldest first, so that a bad value does not leave their next pod unlimited. */
  claims: z.array(lastGoodEntry),
});
const MAX_CLAIMS = 256;

export type PodEntry = z.infer<typeof podEntry>;
type CheckpointData = z.infer<typeof checkpointSchema>;

export const BLKIO_CHECKPOINT_FORMAT: CheckpointFormat<CheckpointData> = {
  kind: 'blkio',
  version: 1,
  schema: checkpointSchema,
  fresh: () => ({ pods: [], storageClasses: [], claims: [] }),
};

/** What the sidecar must know after a restart. Changes are made in memory, and `save` writes them to disk. */
export class BlkioCheckpoint {
  readonly #store: CheckpointStore<CheckpointData>;
  readonly #log: Logger;
  readonly #pods: Map<string, PodEntry>;
  readonly #claims: Map<string, LastGood>;
  #classes: Map<string, LastGood>;
  #dirty = false;
  #problem: string | undefined;
  readonly #write = coalesce(() => this.#writeIfDirty());

  constructor(store: CheckpointStore<CheckpointData>, log: Logger) {
    this.#store = store;
    this.#log = log;
    this.#pods = new Map(store.value.pods.map((entry) => [entry.uid, entry]));
    this.#claims = new Map(store.value.claims.map(({ uid, values }) => [uid, values]));
    this.#classes = new Map(store.value.storageClasses.map(({ uid, values }) => [uid, values]));
  }

  /** Why the last save failed. */
  get problem(): string | undefined {
    return this.#problem;
  }

  podUids(): string[] {
    return [...this.#pods.keys()];
  }

  pod(uid: string): PodEntry {
    return this.#pods.get(uid) ?? { uid, owned: [], lastGood: [], announced: [] };
  }

  /** Returns whether anything changed. */
  setPod(uid: string, change: Partial<Omit<PodEntry, 'uid'>>): boolean {
    const entry = { ...this.pod(uid), ...change };
    if (JSON.stringify(entry) === JSON.stringify(this.pod(uid))) return false;
    if (entry.owned.length + entry.lastGood.length + entry.announced.length > 0) this.#pods.set(uid, entry);
    else this.#pods.delete(uid);
    this.#dirty = true;
    return true;
  }

  /** Returns whether anything changed. */
  forgetPod(podUid: string): boolean {
    for (const { uid, values } of this.pod(podUid).lastGood)
      if (uid !== podUid) this.#claims.set(uid, values);
    for (const uid of [...this.#claims.keys()].slice(0, -MAX_CLAIMS)) this.#claims.delete(uid);
    return this.setPod(podUid, { owned: [], lastGood: [], announced: [] });
  }

  /** A pod has read these claims anew, so what was kept from their previous pod is out of date. */
  forgetClaims(uids: Iterable<string>): void {
    for (const uid of uids) if (this.#claims.delete(uid)) this.#dirty = true;
  }

  setClasses(classes: Map<string, LastGood>): void {
    this.#dirty ||= JSON.stringify([...classes]) !== JSON.stringify([...this.#classes]);
    this.#classes = classes;
  }

  /** The last good values of a pod, a claim or a class. A claim's may come from another pod that uses or used it. */
  lastGood(uid: string, podUid = uid): LastGood {
    const among = (entry: PodEntry): LastGood | undefined =>
      entry.lastGood.find((each) => each.uid === uid)?.values;
    const known = this.#classes.get(uid) ?? among(this.pod(podUid));
    if (known || uid === podUid) return known ?? {};
    for (const entry of this.#pods.values()) {
      const values = among(entry);
      if (values) return values;
    }
    return this.#claims.get(uid) ?? {};
  }

  /** Pods that change together share one write. A failure shows in `problem`, and must not stop a limit. */
  save(): Promise<void> {
    return this.#write();
  }

  async #writeIfDirty(): Promise<void> {
    if (!this.#dirty) return;
    this.#dirty = false;
    try {
      await this.#store.update(() => ({
        pods: [...this.#pods.values()],
        storageClasses: [...this.#classes].map(([uid, values]) => ({ uid, values })),
        claims: [...this.#claims].map(([uid, values]) => ({ uid, values })),
      }));
      this.#problem = undefined;
    } catch (error) {
      this.#dirty = true;
      if (this.#problem === undefined) this.#log.error({ reason: messageOf(error) }, 'cannot save the state');
      this.#problem = messageOf(error);
    }
  }
}
