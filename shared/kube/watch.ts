import * as z from 'zod';
import { type Backoff, backoffDelay, pause } from '../service/backoff.js';
import type { Logger } from '../service/logger.js';
import { messageOf } from '../service/ration-error.js';
import { KubeApiError, type KubeClient, statusSchema } from './kube-client.js';

export interface WatchOptions<T> {
  client: KubeClient;
  /** A collection, such as `/api/v1/pods`. */
  path: string;
  fieldSelector?: string;
  /** Only what this returns is kept in memory. */
  schema: z.ZodType<T>;
  log: Logger;
  /** `current` is `undefined` once the object is gone. Objects are keyed by UID. */
  onChange?: (uid: string, current: T | undefined, previous: T | undefined) => void;
  /** Called after each full list, when the cache is known to be complete. */
  onSync?: () => void;
  /** Called when `problem` changes to a new failure, in place of the warning in the log. */
  onProblem?: (error: unknown) => void;
  /** Called when `stale` is set, and when it is cleared. */
  onStale?: () => void;
  /** Lists this many objects at a time, so that a large collection is never in memory whole. */
  pageSize?: number;
  /** A watch that is silent for this long counts as dead. Default 40,000. */
  stallMs?: number;
  backoff?: Backoff;
}

const versioned = z.object({ metadata: z.object({ resourceVersion: z.string() }) });
const identified = z.object({ metadata: z.object({ uid: z.string(), resourceVersion: z.string() }) });
const listSchema = z.object({
  metadata: z.object({ resourceVersion: z.string(), continue: z.string().optional() }),
  items: z.array(z.unknown()).nullish(),
});
const eventSchema = z.object({ type: z.string(), object: z.unknown() });

type Cache<T> = Map<string, { resourceVersion: string; value: T }>;

/** A watch that the server ends sooner than this counts as a failure, or the loop would spin. */
const MIN_WATCH_MS = 1000;
/** A watch that breaks after this long starts the back-off again from its shortest wait. */
const BACKOFF_RESET_MS = 30_000;
/** After this many failures in a row, even a watch that ended without an error is not resumed. */
const MAX_RESUMES = 3;
/** Longer than the longest back-off, so that a cache that only its lists keep up to date is not stale. */
const STALE_AFTER_MS = 15_000;

/** A cache of a collection that keeps itself current through errors, expiry, stalls and new tokens. */
export class Watch<T> {
  readonly #options: WatchOptions<T>;
  #objects: Cache<T> = new Map();
  #resourceVersion: string | undefined;
  #synced = false;
  #problem: string | undefined = 'not listed yet';
  #isStale = false;
  #staleTimer: NodeJS.Timeout | undefined;
  /** Ends the open watch or the back-off. Absent during a list. */
  #interrupt: AbortController | undefined;

  constructor(options: WatchOptions<T>) {
    this.#options = options;
  }

  /** Whether a full list has arrived. Until then, an object's absence means nothing. */
  get synced(): boolean {
    return this.#synced;
  }

  /** Why the cache may be stale, or `undefined` while all is well. */
  get problem(): string | undefined {
    return this.#problem;
  }

  /** Why the cache has not been updated for 15 s or more. Unlike `problem`, it ignores a short break. */
  get stale(): string | undefined {
    return this.#isStale ? (this.#problem ?? `${this.#options.path} is being listed again`) : undefined;
  }

  /** False while there is a `problem`, and also while a watch that has merely expired is listed again. */
  get current(): boolean {
    return this.#resourceVersion !== undefined;
  }

  get size(): number {
    return this.#objects.size;
  }

  get(uid: string): T | undefined {
    return this.#objects.get(uid)?.value;
  }

  values(): T[] {
    return [...this.#objects.values()].map(({ value }) => value);
  }

  /** Ends the back-off or the open watch, and lists now. Call it on a sign that the API server is back. */
  refresh(): void {
    if (!this.#interrupt) return;
    this.#fallBehind();
    this.#interrupt.abort();
  }

  /** Runs until `signal` aborts, and never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    const interrupt = (): void => this.#interrupt?.abort();
    signal.addEventListener('abort', interrupt);
    this.#fallBehind();
    await this.#keepCurrent(signal);
    signal.removeEventListener('abort', interrupt);
    this.#interrupt = undefined;
    this.#stopStaleTimer();
  }

  async #keepCurrent(signal: AbortSignal): Promise<void> {
    const { log, path, backoff = { initialMs: 200, maxMs: 10_000 } } = this.#options;
    const { onProblem = (error) => log.warn({ path, reason: messageOf(error) }, 'watch failed') } =
      this.#options;
    const stopped = (): boolean => signal.aborted;
    let failures = 0;
    while (!stopped()) {
      const interrupt = new AbortController();
      this.#interrupt = undefined;
      let began = Infinity;
      try {
        if (!this.current) await this.#list(signal);
        if (stopped()) return;
        this.#interrupt = interrupt;
        began = performance.now();
        await this.#follow(interrupt.signal);
      } catch (error) {
        if (stopped()) return;
        // Any break leads to a new list: a quiet watch would give no sign that the server is back.
        this.#fallBehind();
        if (interrupt.signal.aborted) continue;
        if (!(error instanceof KubeApiError && error.status === 410)) {
          if (this.#problem !== messageOf(error)) this.#guarded(() => onProblem(error));
          this.#problem = messageOf(error);
        }
      }
      const lastedMs = performance.now() - began;
      if (this.current && lastedMs >= MIN_WATCH_MS) failures = 0;
      else failures = lastedMs >= BACKOFF_RESET_MS ? 1 : failures + 1;
      if (failures > MAX_RESUMES) this.#fallBehind();
      this.#interrupt = interrupt;
      if (failures > 0 && !stopped()) await pause(backoffDelay(backoff, failures), interrupt.signal);
    }
  }

  /** From now on, only a new list makes the cache current. */
  #fallBehind(): void {
    this.#resourceVersion = undefined;
    this.#staleTimer ??= setTimeout(() => {
      this.#isStale = true;
      this.#guarded(() => this.#options.onStale?.());
    }, STALE_AFTER_MS);
  }

  #stopStaleTimer(): void {
    clearTimeout(this.#staleTimer);
    this.#staleTimer = undefined;
  }

  // With no resourceVersion the list is current. A cached one could bring deleted objects back, or miss new ones.
  async #list(signal: AbortSignal): Promise<void> {
    const { client, path, fieldSelector, pageSize, onSync, onStale } = this.#options;
    const listed: Cache<T> = new Map();
    let page: z.infer<typeof listSchema>['metadata'] | undefined;
    do {
      const query = { fieldSelector, limit: pageSize?.toString(), continue: page?.continue };
      const { metadata, items } = listSchema.parse(await client.request('GET', path, { query, signal }));
      for (const item of items ?? []) this.#store(item, listed);
      page = metadata;
    } while (page.continue);
    const previous = this.#objects;
    this.#objects = listed;
    this.#resourceVersion = page.resourceVersion;
    this.#synced = true;
    this.#problem = undefined;
    const wasStale = this.#isStale;
    this.#isStale = false;
    this.#stopStaleTimer();
    // Handlers run only now, so that none sees half a list.
    for (const uid of new Set([...previous.keys(), ...listed.keys()]))
      this.#notify(uid, previous.get(uid)?.value);
    this.#guarded(() => onSync?.());
    if (wasStale) this.#guarded(() => onStale?.());
  }

  async #follow(signal: AbortSignal): Promise<void> {
    const { client, path, fieldSelector, stallMs = 40_000 } = this.#options;
    const query = {
      watch: 'true',
      allowWatchBookmarks: 'true',
      fieldSelector,
      resourceVersion: this.#resourceVersion,
      // A live server ends the watch before the stall deadline, so silence past it can only be a fault.
      timeoutSeconds: String(Math.max(1, Math.floor((stallMs * 0.75) / 1000))),
    };
    for await (const line of client.stream(path, { query, signal, timeoutMs: stallMs })) {
      const { type, object } = eventSchema.parse(line);
      if (type === 'ERROR') {
        const { code, message } = statusSchema.parse(object);
        throw new KubeApiError(code, `watch of ${path}: HTTP ${code}: ${message}`);
      }
      if (type !== 'BOOKMARK') {
        const { uid } = identified.parse(object).metadata;
        const previous = this.get(uid);
        if (type === 'DELETED') this.#objects.delete(uid);
        else this.#store(object, this.#objects);
        this.#notify(uid, previous);
      }
      this.#resourceVersion = versioned.parse(object).metadata.resourceVersion;
    }
  }

  /** An object that does not fit the schema keeps its last good form, and does not stop the others. */
  #store(object: unknown, into: Cache<T>): void {
    const { uid, resourceVersion } = identified.parse(object).metadata;
    const known = this.#objects.get(uid);
    if (known) into.set(uid, known);
    if (known?.resourceVersion === resourceVersion) return;
    const { schema, log, path } = this.#options;
    const parsed = schema.safeParse(object);
    if (parsed.success) into.set(uid, { resourceVersion, value: parsed.data });
    else log.warn({ path, uid, reason: z.prettifyError(parsed.error) }, 'skipped an object of unknown shape');
  }

  #notify(uid: string, previous: T | undefined): void {
    const current = this.get(uid);
    if (current !== previous) this.#guarded(() => this.#options.onChange?.(uid, current, previous));
  }

  #guarded(handler: () => void): void {
    try {
      handler();
    } catch (err) {
      this.#options.log.error({ err, path: this.#options.path }, 'a watch handler failed');
    }
  }
}
