import type * as z from 'zod';
import { KubeApiError } from '../../shared/kube/api-error.js';
import { type KubeClient, Watch } from '../../shared/kube/index.js';
import { codeOf, type Logger, messageOf, pause } from '../../shared/service/index.js';
import { namespaceSchema, type PolicyObject, storageClassSchema } from './storage-objects.js';

/** A kind of object that a cluster may lack, or that the sidecar may have no right to read. */
export interface PolicyApi {
  /** The collection in each version of the API, the newest first. */
  paths: readonly string[];
  schema: z.ZodType<PolicyObject>;
}

export const NAMESPACES: PolicyApi = { paths: ['/api/v1/namespaces'], schema: namespaceSchema };

/** It is v1 from Kubernetes 1.34, and from 1.31 a beta that is off by default. */
export const ATTRIBUTES_CLASSES: PolicyApi = {
  paths: ['v1', 'v1beta1'].map((version) => `/apis/storage.k8s.io/${version}/volumeattributesclasses`),
  schema: storageClassSchema,
};

/** What is known of the object of one name. */
export interface PolicyLookup {
  name: string;
  object?: PolicyObject;
  /** Why it is not known whether the object exists. */
  unread?: string;
  /** With `unread`: the first answer of the API server is still expected. */
  loading?: boolean;
  /** See `Watch.stale`. */
  stale?: string;
}

interface PolicyWatchOptions extends PolicyApi {
  client: KubeClient;
  log: Logger;
  /** `object` is `undefined` once it is gone. */
  onChange: (name: string, object: PolicyObject | undefined) => void;
  /** `unread`, `loading` or `stale` may have changed for every name. */
  onState: () => void;
  /** The API server has begun to refuse the sidecar. */
  onForbidden?: (message: string) => void;
}

const LOADING_MS = 2000;
/** How long to wait before looking again for an API that the cluster lacks. */
const ABSENT_MS = 60_000;
/** These watches are quiet, and every node has them. */
const STALL_MS = 400_000;
const PAGE_SIZE = 500;

/** The objects of a `PolicyApi` by name, in whichever version the cluster serves. Its failures stop nothing else. */
export class PolicyWatch {
  readonly #options: PolicyWatchOptions;
  readonly #answered = new AbortController();
  #objects: Map<string, PolicyObject> | undefined;
  #watch: Watch<PolicyObject> | undefined;
  #running: Promise<unknown> | undefined;
  #loading: Promise<void> | undefined;
  #isLoading = true;
  #isAbsent = false;

  constructor(options: PolicyWatchOptions) {
    this.#options = options;
  }

  /** Why the objects are unknown or out of date. */
  get problem(): string | undefined {
    if (this.#isAbsent) return 'this cluster does not serve that API';
    return this.#objects ? this.#watch?.stale : (this.#watch?.problem ?? 'not listed yet');
  }

  lookup(name: string): PolicyLookup {
    if (!this.#objects) return { name, unread: this.problem, loading: this.#isLoading };
    return { name, object: this.#objects.get(name), stale: this.problem };
  }

  /** Watches until `signal` aborts, if it does not already. Resolves at the first answer, or after 2 s without one. */
  start(signal: AbortSignal): Promise<void> {
    this.#running ??= this.#run(signal).finally(() => this.#answered.abort());
    return (this.#loading ??= pause(LOADING_MS, this.#answered.signal).then(() => {
      this.#isLoading = false;
      this.#options.onState();
    }));
  }

  async stopped(): Promise<void> {
    await Promise.all([this.#running, this.#loading]);
  }

  /** See `Watch.refresh`. */
  refresh(): void {
    this.#watch?.refresh();
  }

  async #run(signal: AbortSignal): Promise<void> {
    const stopped = (): boolean => signal.aborted;
    while (!stopped()) {
      for (const path of this.#options.paths) if (!stopped()) await this.#watchWhileServed(path, signal);
      if (stopped()) return;
      this.#isAbsent = true;
      this.#answered.abort();
      this.#options.onState();
      await pause(ABSENT_MS, signal);
    }
  }

  async #watchWhileServed(path: string, signal: AbortSignal): Promise<void> {
    const { client, log, schema, onChange, onState, onForbidden } = this.#options;
    const ended = new AbortController();
    const end = (): void => ended.abort();
    const watch: Watch<PolicyObject> = new Watch({
      ...{ client, log, path, schema, stallMs: STALL_MS, pageSize: PAGE_SIZE },
      onChange: (uid, object, previous) => {
        const name = (object ?? previous)?.metadata.name ?? '';
        if (object) this.#objects?.set(name, object);
        // Otherwise a newer object has its name.
        else if (this.#objects?.get(name)?.metadata.uid === uid) this.#objects.delete(name);
        else return;
        onChange(name, object);
      },
      onSync: () => {
        this.#objects = new Map(watch.values().map((each) => [each.metadata.name, each]));
        this.#isAbsent = false;
        this.#answered.abort();
        onState();
      },
      onStale: onState,
      onProblem: (error) => {
        if (codeOf(error) === 'not-found') return end();
        log.warn({ path, reason: messageOf(error) }, 'watch failed');
        if (error instanceof KubeApiError && error.status === 403) onForbidden?.(messageOf(error));
        this.#isAbsent = false;
        this.#answered.abort();
      },
    });
    this.#watch = watch;
    signal.addEventListener('abort', end);
    await watch.run(ended.signal);
    signal.removeEventListener('abort', end);
  }
}

/** Lists once, and gives what looks an object up. It never rejects. */
export async function listPolicyObjects(
  client: KubeClient,
  { paths, schema }: PolicyApi,
): Promise<(name: string) => PolicyLookup> {
  let unread: string | undefined;
  for (const path of paths) {
    const objects: PolicyObject[] = [];
    try {
      await client.list(path, {}, (item) => objects.push(schema.parse(item)));
      return (name) => ({ name, object: objects.find(({ metadata }) => metadata.name === name) });
    } catch (error) {
      unread = messageOf(error);
    }
  }
  return (name) => ({ name, unread });
}
