import { EventEmitter } from 'node:events';
import * as z from 'zod';
import type { CheckpointFormat, CheckpointStore } from '../shared/checkpoint/index.js';
import { IO_KEYS } from '../shared/cgroup/index.js';
import { backoffDelay, coalesce, type Logger, messageOf } from '../shared/service/index.js';
import type { LastGood } from './policy/annotations.js';
import type { FoundThrottle } from './targets/found-throttles.js';

// Lists, not objects keyed by name: a volume may be called "constructor".
const lastGoodEntry = z.object({ uid: z.string(), values: z.record(z.string(), z.string()) });
const podEntry = z.object({
  uid: z.string(),
  /** The limits that we may have written. Never the device, whose number may be another's by the next start. */
  owned: z.array(z.object({ volume: z.string(), keys: z.array(z.enum(IO_KEYS)) })),
  /** The last valid annotation values of the pod, its claims, its Namespace and their VolumeAttributesClasses. */
  lastGood: z.array(lastGoodEntry),
  /** Digests of the Events last sent, so that a restart repeats none. */
  announced: z.array(z.object({ subject: z.string(), digest: z.string() })),
});
const checkpointSchema = z.object({
  pods: z.array(podEntry),
  storageClasses: z.array(lastGoodEntry),
  /** Claims whose pod has gone, oldest first, so that a bad value does not leave their next pod unlimited. */
  claims: z.array(lastGoodEntry),
  /** The `--driver` list, which a long instance name does not show. */
  drivers: z.array(z.string()).optional(),
  /** The throttles that were there before this file was, and so may be from a lost one. `null` until they are known. */
  inherited: z
    .array(z.object({ owner: z.string(), cgroup: z.string(), keys: z.array(z.enum(IO_KEYS)) }))
    .nullable()
    .default([]),
});
const MAX_CLAIMS = 256;
const RETRY = { initialMs: 500, maxMs: 10_000 };

export type PodEntry = z.infer<typeof podEntry>;
export type CheckpointData = z.infer<typeof checkpointSchema>;

export const BLKIO_CHECKPOINT_FORMAT: CheckpointFormat<CheckpointData> = {
  kind: 'blkio',
  version: 1,
  schema: checkpointSchema,
  fresh: () => ({ pods: [], storageClasses: [], claims: [], inherited: null }),
};

interface CheckpointEvents {
  /** Saving has begun to fail. */
  failing: [problem: string];
  /** `problemOf` has changed for this pod. */
  pod: [uid: string];
}

/** What the sidecar must know after a restart. Changes are made in memory, and `save` writes them to disk. */
export class BlkioCheckpoint extends EventEmitter<CheckpointEvents> {
  readonly #store: CheckpointStore<CheckpointData>;
  readonly #log: Logger;
  readonly #drivers: string[];
  readonly #pods: Map<string, PodEntry>;
  readonly #claims: Map<string, LastGood>;
  #classes: Map<string, LastGood>;
  /** Those of all namespaces, which may be thousands. Only the ones that a pod's entry has are saved. */
  readonly #namespaces = new Map<string, LastGood>();
  #inherited: FoundThrottle[] | null;
  #dirty: boolean;
  /** The pods that have changed since the last save began. */
  #changed = new Set<string>();
  /** The pods whose entry a failed save has left out of the file. */
  readonly #unsaved = new Set<string>();
  readonly #failures = { total: 0, inARow: 0 };
  #retry: NodeJS.Timeout | undefined;
  #stopped = false;
  /** An index of the pods' last good values. Most objects have none, and each pass would search every pod for them. */
  #ofAnyPod: Map<string, LastGood> | undefined;
  #problem: string | undefined;
  readonly #write = coalesce(() => this.#writeNow());

  constructor(store: CheckpointStore<CheckpointData>, drivers: readonly string[], log: Logger) {
    super();
    this.#drivers = [...drivers];
    this.#inherited = store.value.inherited;
    this.#dirty = String(store.value.drivers) !== String(drivers);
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

  /** Why the file lacks the pod's entry as it is now. */
  problemOf(podUid: string): string | undefined {
    return this.#unsaved.has(podUid) ? this.#problem : undefined;
  }

  get failedSaves(): number {
    return this.#failures.total;
  }

  get inherited(): readonly FoundThrottle[] | null {
    return this.#inherited;
  }

  setInherited(throttles: readonly FoundThrottle[]): void {
    this.#dirty ||= JSON.stringify(throttles) !== JSON.stringify(this.#inherited);
    this.#inherited = [...throttles];
  }

  /** Takes in the state of a sidecar that this one replaces. What this one knows already is newer. */
  adopt({ pods, claims, storageClasses, inherited }: CheckpointData): void {
    for (const entry of pods) {
      const own = this.#pods.get(entry.uid);
      const lacking = entry.owned.filter(({ volume }) => !own?.owned.some((each) => each.volume === volume));
      this.#pods.set(entry.uid, own ? { ...own, owned: [...own.owned, ...lacking] } : entry);
    }
    for (const { uid, values } of claims) if (!this.#claims.has(uid)) this.#claims.set(uid, values);
    for (const { uid, values } of storageClasses) if (!this.#classes.has(uid)) this.#classes.set(uid, values);
    if (inherited) this.#inherited = [...(this.#inherited ?? []), ...inherited];
    this.#ofAnyPod = undefined;
    this.#dirty = true;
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
    if (change.lastGood) this.#ofAnyPod = undefined;
    this.#changed.add(uid);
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

  setNamespace(id: string, values: LastGood): void {
    if (Object.keys(values).length > 0) this.#namespaces.set(id, values);
    else {
      this.#namespaces.delete(id);
      this.forgetClaims([id]);
    }
  }

  /** The last good values of a pod, a claim or a class. With another `podUid`, they may come from any pod that uses or used it. */
  lastGood(uid: string, podUid = uid): LastGood {
    const own = this.pod(podUid).lastGood.find((each) => each.uid === uid)?.values;
    const known = this.#classes.get(uid) ?? this.#namespaces.get(uid) ?? own;
    if (known || uid === podUid) return known ?? {};
    // Reversed, so that the first pod's values win.
    this.#ofAnyPod ??= new Map(
      [...this.#pods.values()]
        .flatMap((entry) => entry.lastGood)
        .reverse()
        .map((each) => [each.uid, each.values]),
    );
    return this.#ofAnyPod.get(uid) ?? this.#claims.get(uid) ?? {};
  }

  /**
   * Writes what has changed, or all if the file was deleted. Pods that change together share one write. A failure
   * shows in `problem` and is retried, and must not stop a limit.
   */
  save(): Promise<void> {
    return this.#write();
  }

  /** Saves a last time. */
  stop(): Promise<void> {
    this.#stopped = true;
    return this.save();
  }

  async #writeNow(): Promise<void> {
    const [isDirty, changed] = [this.#dirty, this.#changed];
    [this.#dirty, this.#changed] = [false, new Set()];
    clearTimeout(this.#retry);
    try {
      if (isDirty) await this.#store.update(() => this.#data());
    } catch (error) {
      this.#dirty = true;
      this.#failed(error, changed);
      return;
    }
    try {
      if (await this.#store.repair())
        this.#log.warn({ path: this.#store.path }, 'wrote the lost state again');
    } catch (error) {
      this.#failed(error, this.#pods.keys());
      return;
    }
    this.#problem = undefined;
    this.#failures.inARow = 0;
    const saved = [...this.#unsaved];
    this.#unsaved.clear();
    for (const uid of saved) this.emit('pod', uid);
  }

  #data(): CheckpointData {
    return {
      pods: [...this.#pods.values()],
      storageClasses: [...this.#classes].map(([uid, values]) => ({ uid, values })),
      claims: [...this.#claims].map(([uid, values]) => ({ uid, values })),
      drivers: this.#drivers,
      inherited: this.#inherited,
    };
  }

  #failed(error: unknown, podUids: Iterable<string>): void {
    this.#problem = messageOf(error);
    this.#failures.total++;
    if (++this.#failures.inARow === 1) this.emit('failing', this.#problem);
    for (const uid of this.#unsaved) if (!this.#pods.has(uid)) this.#unsaved.delete(uid);
    for (const uid of podUids) {
      if (this.#unsaved.has(uid) || !this.#pods.has(uid)) continue;
      this.#unsaved.add(uid);
      this.emit('pod', uid);
    }
    if (this.#stopped) return;
    this.#retry = setTimeout(() => void this.save(), backoffDelay(RETRY, this.#failures.inARow)).unref();
  }
}
