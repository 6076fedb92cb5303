import { type KubeClient, Watch, WorkQueue } from '../../shared/kube/index.js';
import { type Logger, messageOf } from '../../shared/service/index.js';
import { type Claim, claimSchema, type PersistentVolume, persistentVolumeSchema } from './storage-objects.js';

export type ClaimLookup =
  | { claim: Claim; volume: PersistentVolume; missing?: undefined }
  /** `loading`: the first answer is only moments away. */
  | { missing: string; loading?: boolean };

interface Followed {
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
  readonly #followed = new Map<string, Followed>();
  readonly #keysOfPod = new Map<string, string[]>();
  readonly #fetches = new WorkQueue<Followed>({
    work: (followed) => this.#fetchVolume(followed),
    onError: (followed, error) => (followed.volumeProblem = messageOf(error)),
    concurrency: 8,
  });

  constructor(client: KubeClient, log: Logger, onChange: (podUid: string) => void) {
    this.#client = client;
    this.#log = log;
    this.#onChange = onChange;
  }

  /** Sets the claims that a pod needs. Those that no pod needs any more are let go. */
  follow(podUid: string, namespace: string, names: readonly string[]): void {
    for (const name of names) {
      (this.#followed.get(`${namespace}/${name}`) ?? this.#begin(namespace, name)).pods.add(podUid);
    }
    const keys = names.map((name) => `${namespace}/${name}`);
    for (const key of this.#keysOfPod.get(podUid) ?? []) {
      const followed = this.#followed.get(key);
      if (!followed || keys.includes(key)) continue;
      followed.pods.delete(podUid);
      if (followed.pods.size > 0) continue;
      followed.abort.abort();
      this.#followed.delete(key);
    }
    if (keys.length > 0) this.#keysOfPod.set(podUid, keys);
    else this.#keysOfPod.delete(podUid);
  }

  lookUp(namespace: string, name: string): ClaimLookup {
    const followed = this.#followed.get(`${namespace}/${name}`);
    if (!followed) return { missing: `PVC ${name} is not being watched` };
    const { watch, volume, volumeProblem, since } = followed;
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
    for (const { watch, volume, volumeProblem, since } of this.#followed.values()) {
      if (!watch.synced && performance.now() - since > LOADING_MS) return watch.problem;
      if (!volume && volumeProblem) return volumeProblem;
    }
    return undefined;
  }

  async stop(): Promise<void> {
    for (const { abort } of this.#followed.values()) abort.abort();
    await this.#fetches.stop();
  }

  #begin(namespace: string, name: string): Followed {
    const watch = new Watch({
      client: this.#client,
      ...claimListing(namespace, name),
      schema: claimSchema,
      log: this.#log,
      stallMs: STALL_MS,
      onChange: (_, claim, previous) => {
        if (claim?.spec.volumeName && claim.spec.volumeName !== previous?.spec.volumeName) {
          this.#fetches.add(followed);
        }
        this.#notify(followed);
      },
    });
    const followed: Followed = {
      watch,
      abort: new AbortController(),
      pods: new Set(),
      since: performance.now(),
    };
    this.#followed.set(`${namespace}/${name}`, followed);
    void watch.run(followed.abort.signal);
    return followed;
  }

  async #fetchVolume(followed: Followed): Promise<'done'> {
    const name = followed.watch.values()[0]?.spec.volumeName;
    const { signal } = followed.abort;
    if (!name || signal.aborted) return 'done';
    followed.volume = await readVolume(this.#client, name, signal);
    followed.volumeProblem = undefined;
    this.#notify(followed);
    return 'done';
  }

  #notify({ pods }: Followed): void {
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
