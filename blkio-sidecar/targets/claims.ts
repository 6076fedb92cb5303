import { type KubeClient, Watch, WorkQueue } from '../../shared/kube/index.js';
import { type Logger, messageOf } from '../../shared/service/index.js';
import { type Claim, claimSchema, type PersistentVolume, persistentVolumeSchema } from './storage-objects.js';

export type ClaimLookup =
  | { claim: Claim; volume: PersistentVolume; missing?: undefined }
  /** `missing` says why. `loading` is set while the first answer of the API server is still expected. */
  | { missing: string; loading?: boolean };

interface WatchedClaim {
  watch: Watch<Claim>;
  abort: AbortController;
  pods: Set<string>;
  since: number;
  volume?: PersistentVolume;
  volumeProblem?: string;
}

const LOADING_MS = 3000;
// A node may have a hundred of these watches, so they are renewed less often than the pods' one.
const STALL_MS = 400_000;

/**
 * The claims that this node's pods use, each under a watch of its own, and their PVs, fetched by name.
 * Nothing is listed across the cluster, so the cost follows the node alone.
 */
export class Claims {
  readonly #client: KubeClient;
  readonly #log: Logger;
  readonly #onChange: (podUid: string) => void;
  readonly #watched = new Map<string, WatchedClaim>();
  readonly #keysOfPod = new Map<string, string[]>();
  readonly #fetches = new WorkQueue<WatchedClaim>({
    work: (watched) => this.#fetchVolume(watched),
    onError: (watched, error) => (watched.volumeProblem = messageOf(error)),
    concurrency: 8,
  });

  constructor(client: KubeClient, log: Logger, onChange: (podUid: string) => void) {
    this.#client = client;
    this.#log = log;
    this.#onChange = onChange;
  }

  /** Sets the claims that a pod needs. Watches that no pod needs any more are stopped. */
  setClaimsOf(podUid: string, namespace: string, names: readonly string[]): void {
    for (const name of names) {
      (this.#watched.get(`${namespace}/${name}`) ?? this.#startWatch(namespace, name)).pods.add(podUid);
    }
    const keys = names.map((name) => `${namespace}/${name}`);
    for (const key of this.#keysOfPod.get(podUid) ?? []) {
      const watched = this.#watched.get(key);
      if (!watched || keys.includes(key)) continue;
      watched.pods.delete(podUid);
      if (watched.pods.size > 0) continue;
      watched.abort.abort();
      this.#watched.delete(key);
    }
    if (keys.length > 0) this.#keysOfPod.set(podUid, keys);
    else this.#keysOfPod.delete(podUid);
  }

  get(namespace: string, name: string): ClaimLookup {
    const watched = this.#watched.get(`${namespace}/${name}`);
    if (!watched) return { missing: `PVC ${name} is not being watched` };
    const { watch, volume, volumeProblem, since } = watched;
    const loading = performance.now() - since < LOADING_MS;
    if (!watch.synced) return { missing: `cannot read PVC ${name}: ${watch.problem ?? ''}`, loading };
    const [claim] = watch.values();
    if (!claim) return { missing: `PVC ${name} does not exist` };
    const { volumeName } = claim.spec;
    if (!volumeName) return { missing: `PVC ${name} is not bound yet` };
    if (volume?.name === volumeName) return { claim, volume };
    return volumeProblem
      ? { missing: `cannot read PV ${volumeName}: ${volumeProblem}` }
      : { missing: `PV ${volumeName} is being fetched`, loading };
  }

  /** The first claim or PV that cannot be read, as happens without the rights. Its annotations go unseen. */
  get problem(): string | undefined {
    for (const { watch, volume, volumeProblem, since } of this.#watched.values()) {
      if (!watch.synced && performance.now() - since > LOADING_MS) return watch.problem;
      if (!volume && volumeProblem) return volumeProblem;
    }
    return undefined;
  }

  async stop(): Promise<void> {
    for (const { abort } of this.#watched.values()) abort.abort();
    await this.#fetches.stop();
  }

  #startWatch(namespace: string, name: string): WatchedClaim {
    const watch = new Watch({
      client: this.#client,
      ...claimListing(namespace, name),
      schema: claimSchema,
      log: this.#log,
      stallMs: STALL_MS,
      onChange: (_, claim, previous) => {
        if (claim?.spec.volumeName && claim.spec.volumeName !== previous?.spec.volumeName) {
          this.#fetches.add(watched);
        }
        this.#notify(watched);
      },
    });
    const watched: WatchedClaim = {
      watch,
      abort: new AbortController(),
      pods: new Set(),
      since: performance.now(),
    };
    this.#watched.set(`${namespace}/${name}`, watched);
    void watch.run(watched.abort.signal);
    return watched;
  }

  async #fetchVolume(watched: WatchedClaim): Promise<'done'> {
    const name = watched.watch.values()[0]?.spec.volumeName;
    const { signal } = watched.abort;
    if (!name || signal.aborted) return 'done';
    watched.volume = await readVolume(this.#client, name, signal);
    watched.volumeProblem = undefined;
    this.#notify(watched);
    return 'done';
  }

  #notify({ pods }: WatchedClaim): void {
    for (const uid of pods) this.#onChange(uid);
  }
}

/** The list that has just this claim. The sidecar's rights have no `get` for claims. */
export function claimListing(namespace: string, name: string): { path: string; fieldSelector: string } {
  return {
    path: `/api/v1/namespaces/${encodeURIComponent(namespace)}/persistentvolumeclaims`,
    // A claim name in a pod is not validated, so it may hold what a selector treats as syntax.
    fieldSelector: `metadata.name=${name.replace(/[\\,=]/g, '\\$&')}`,
  };
}

export async function readVolume(
  client: KubeClient,
  name: string,
  signal?: AbortSignal,
): Promise<PersistentVolume> {
  const path = `/api/v1/persistentvolumes/${encodeURIComponent(name)}`;
  return persistentVolumeSchema.parse(await client.request('GET', path, { signal }));
}
