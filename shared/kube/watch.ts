import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import { type Backoff, backoffDelay, pause } from '../service/backoff.js';
import type { Logger } from '../service/logger.js';
import { messageOf } from '../service/ration-error.js';
import { eventError, KubeApiError, retryAfterOf } from './api-error.js';
import type { KubeClient, ListMetadata } from './kube-client.js';

export interface WatchOptions<T> {
  client: KubeClient;
  /** A collection, such as `/api/v1/pods`. */
  path: string;
  fieldSelector?: string;
  /** Objects with other names are passed over. A selector cannot name more than one. */
  names?: ReadonlySet<string>;
  /** Only what this returns is kept in memory, and a rewrite that leaves it deeply equal is no change. Return plain data. */
  schema: z.ZodType<T>;
  log: Logger;
  /** `current` is `undefined` once the object is gone. Objects are keyed by UID. */
  onChange?: (uid: string, current: T | undefined, previous: T | undefined) => void;
  /** Called when the cache is current again: after each full list, and once a broken watch has resumed. */
  onSync?: () => void;
  /** Called when `problem` changes to a new failure, in place of the warning in the log. */
  onProblem?: (error: unknown) => void;
  /** Called when `stale` is set, and when it is cleared. */
  onStale?: () => void;
  /** Lists this many objects at a time, which spares the API server's memory. */
  pageSize?: number;
  /** A watch that is silent for this long counts as dead. Default 40,000. */
  stallMs?: number;
  backoff?: Backoff;
}

const versioned = z.object({ metadata: z.object({ resourceVersion: z.string() }) });
const identified = z.object({
  metadata: z.object({ uid: z.string(), name: z.string().default(''), resourceVersion: z.string() }),
});
const eventSchema = z.object({ type: z.string(), object: z.unknown() });

type Cache<T> = Map<string, { resourceVersion: string; value: T }>;

/** A watch that the server ends sooner than this counts as a failure, or the loop would spin. */
const MIN_WATCH_MS = 1000;
/** A watch that breaks after this long starts the back-off again from its shortest wait. */
const BACKOFF_RESET_MS = 30_000;
/** More watches in a row that end at once with no event, as behind a broken proxy, are a `problem`. */
const MAX_EMPTY_WATCHES = 3;
/** Longer than the longest back-off, so that one failure does not make a cache stale. */
const STALE_AFTER_MS = 15_000;
/** `stallMs` for the first watch after a break, at most. If it stays quiet, its end leads to a check of the version. */
const RESUMED_STALL_MS = 20_000;

/** A cache of a collection that keeps itself current through errors, expiry, stalls and new tokens. */
export class Watch<T> {
  readonly #options: WatchOptions<T>;
  #objects: Cache<T> = new Map();
  #resourceVersion: string | undefined;
  /** Since a break, the server has not shown that it has reached `#resourceVersion`. */
  #isVersionInDoubt = false;
  #emptyWatches = 0;
  #synced = false;
  #problem: string | undefined = 'not listed yet';
  #isStale = false;
  /** Present from a break until the cache is current again. */
  #staleTimer: NodeJS.Timeout | undefined;
  /** Ends the open watch or the back-off. Absent during a list, while a watch resumes, and during a Retry-After. */
  #interrupt: AbortController | undefined;
  /** `refresh` was called during this attempt, whose failure may be from before the server was back. */
  #isHurried = false;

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
    return this.#isStale ? (this.#problem ?? `${this.#options.path} is being read again`) : undefined;
  }

  /** False while there is a `problem`, and also while a watch that has merely expired or been refreshed catches up. */
  get current(): boolean {
    return this.#resourceVersion !== undefined && this.#staleTimer === undefined;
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

  /**
   * Ends the back-off or the open watch, and catches up now on a new connection. Call it on a sign that the API server
   * is back. It does not cut a Retry-After short.
   */
  refresh(): void {
    this.#isHurried = true;
    if (!this.#interrupt) return;
    this.#fallBehind();
    this.#interrupt.abort();
  }

  /** Runs until `signal` aborts, and never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    this.#fallBehind();
    await this.#keepCurrent(signal);
    clearTimeout(this.#staleTimer);
    this.#interrupt = this.#staleTimer = this.#resourceVersion = undefined;
  }

  async #keepCurrent(signal: AbortSignal): Promise<void> {
    const { backoff = { initialMs: 200, maxMs: 10_000 } } = this.#options;
    const stopped = (): boolean => signal.aborted;
    const hurried = (): boolean => this.#isHurried;
    let interrupt = new AbortController();
    const stop = (): void => interrupt.abort();
    signal.addEventListener('abort', stop);
    for (let failures = 0; !stopped();) {
      interrupt = new AbortController();
      this.#interrupt = undefined;
      this.#isHurried = false;
      let began = Infinity;
      let retryAfterMs = 0;
      try {
        if (this.#resourceVersion === undefined) await this.#list(signal);
        if (stopped()) break;
        began = performance.now();
        await this.#follow(interrupt);
      } catch (error) {
        if (stopped() || interrupt.signal.aborted) continue;
        this.#fail(error);
        retryAfterMs = retryAfterOf(error);
      }
      const lastedMs = performance.now() - began;
      if (this.current && lastedMs >= MIN_WATCH_MS) failures = 0;
      else failures = lastedMs >= BACKOFF_RESET_MS ? 1 : failures + 1;
      this.#interrupt = undefined;
      if (retryAfterMs > 0) await pause(retryAfterMs, signal);
      this.#interrupt = interrupt;
      if (failures > 0 && !hurried())
        await pause(Math.max(0, backoffDelay(backoff, failures) - retryAfterMs), interrupt.signal);
    }
    signal.removeEventListener('abort', stop);
  }

  #fail(error: unknown): void {
    const { log, path } = this.#options;
    const { onProblem = () => log.warn({ path, reason: messageOf(error) }, 'watch failed') } = this.#options;
    this.#fallBehind();
    if (hasLostVersion(error)) {
      this.#resourceVersion = undefined;
      return;
    }
    if (this.#problem !== messageOf(error)) this.#guarded(() => onProblem(error));
    this.#problem = messageOf(error);
  }

  #fallBehind(): void {
    this.#isVersionInDoubt = true;
    this.#staleTimer ??= setTimeout(() => {
      this.#isStale = true;
      this.#guarded(() => this.#options.onStale?.());
    }, STALE_AFTER_MS);
  }

  /** Makes the cache current. `notify` reports what has changed. */
  #catchUp(notify?: () => void): void {
    const { onSync, onStale } = this.#options;
    const wasStale = this.#isStale;
    this.#problem = undefined;
    this.#isStale = false;
    clearTimeout(this.#staleTimer);
    this.#staleTimer = undefined;
    notify?.();
    this.#guarded(() => onSync?.());
    if (wasStale) this.#guarded(() => onStale?.());
  }

  // With no resourceVersion the list is current. A cached one could bring deleted objects back, or miss new ones.
  async #list(signal: AbortSignal): Promise<void> {
    const { client, path, fieldSelector, pageSize } = this.#options;
    const listed: Cache<T> = new Map();
    let page: ListMetadata | undefined;
    do {
      const query = { fieldSelector, limit: pageSize?.toString(), continue: page?.continue };
      page = await client.list(path, { query, signal }, (item) => this.#store(item, listed));
    } while (page.continue);
    const previous = this.#objects;
    this.#objects = listed;
    this.#resourceVersion = page.resourceVersion;
    this.#isVersionInDoubt = false;
    this.#synced = true;
    // Handlers run only now, so that none sees half a list.
    this.#catchUp(() => {
      for (const uid of new Set([...previous.keys(), ...listed.keys()]))
        this.#notify(uid, previous.get(uid)?.value);
    });
  }

  /** One watch. After a break, its first event makes the cache current, and so does a second with no error. */
  async #follow(interrupt: AbortController): Promise<void> {
    const { client, path, fieldSelector, stallMs = 40_000 } = this.#options;
    const { signal } = interrupt;
    const timeoutMs = this.#isVersionInDoubt ? Math.min(stallMs, RESUMED_STALL_MS) : stallMs;
    const resourceVersion = this.#resourceVersion;
    const query = {
      ...{ watch: 'true', allowWatchBookmarks: 'true', fieldSelector, resourceVersion },
      // A live server ends the watch before the stall deadline, so silence past it can only be a fault.
      timeoutSeconds: String(Math.max(1, Math.floor((timeoutMs * 0.75) / 1000))),
    };
    const goLive = (): void => {
      if (signal.aborted) return;
      if (!this.current) this.#catchUp();
      this.#interrupt = interrupt;
      this.#isHurried = false;
    };
    let openedAt = Infinity;
    let settling: NodeJS.Timeout | undefined;
    const onOpen = (): void => {
      openedAt = performance.now();
      if (!this.current) settling = setTimeout(goLive, MIN_WATCH_MS);
    };
    if (this.current) goLive();
    try {
      for await (const line of client.stream(path, { query, signal, timeoutMs }, onOpen)) {
        this.#take(line);
        goLive();
      }
    } finally {
      clearTimeout(settling);
    }
    if (this.#resourceVersion === resourceVersion && performance.now() - openedAt < MIN_WATCH_MS) {
      if (++this.#emptyWatches <= MAX_EMPTY_WATCHES) return;
      throw new Error(
        `each watch of ${path} ends at once, with no event: check any proxy before the API server`,
      );
    }
    this.#emptyWatches = 0;
    if (this.#isVersionInDoubt) await this.#checkVersion(signal);
  }

  #take(line: unknown): void {
    const { type, object } = eventSchema.parse(line);
    if (type === 'ERROR') throw eventError(`watch of ${this.#options.path}`, object);
    if (type !== 'BOOKMARK') {
      const { uid } = identified.parse(object).metadata;
      const previous = this.get(uid);
      if (type === 'DELETED') this.#objects.delete(uid);
      else this.#store(object, this.#objects);
      this.#notify(uid, previous);
    }
    this.#resourceVersion = versioned.parse(object).metadata.resourceVersion;
    this.#isVersionInDoubt = false;
  }

  /**
   * A server that was restored from a backup accepts a watch from its future, and says nothing. A list with
   * `NotOlderThan` would not tell: it is refused too when the cache of a quiet collection lags behind etcd.
   */
  async #checkVersion(signal: AbortSignal): Promise<void> {
    const { client, path, fieldSelector } = this.#options;
    const latest = await client.list(path, { query: { fieldSelector, limit: '1' }, signal }, () => undefined);
    if (Number(latest.resourceVersion) < Number(this.#resourceVersion))
      throw new KubeApiError(410, `the API server has gone back to the version ${latest.resourceVersion}`);
    this.#isVersionInDoubt = false;
  }

  /** An object that does not fit the schema keeps its last good form, and does not stop the others. */
  #store(object: unknown, into: Cache<T>): void {
    const { schema, log, path, names } = this.#options;
    const { uid, name, resourceVersion } = identified.parse(object).metadata;
    if (names && !names.has(name)) return;
    const known = this.#objects.get(uid);
    if (known) into.set(uid, known);
    if (known?.resourceVersion === resourceVersion) return;
    const parsed = schema.safeParse(object);
    if (!parsed.success)
      return log.warn(
        { path, uid, reason: z.prettifyError(parsed.error) },
        'skipped an object of unknown shape',
      );
    const value = known && isDeepStrictEqual(known.value, parsed.data) ? known.value : parsed.data;
    into.set(uid, { resourceVersion, value });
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

/** The server's history no longer has the resourceVersion, or, after a restore, does not have it yet. */
function hasLostVersion(error: unknown): boolean {
  return (
    error instanceof KubeApiError &&
    (error.status === 410 || /too large resource version/i.test(error.message))
  );
}
