import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import { withRoles } from '../../shared/gpu/pod-containers.js';
import type { ResourceNames } from '../../shared/gpu/resources.js';
import {
  type KubeClient,
  kubeletUid,
  type Pod,
  podHasEnded,
  podSchema,
  Watch,
} from '../../shared/kube/index.js';
import { type Logger, messageOf } from '../../shared/service/index.js';
import type { LivePod } from './plan.js';

/** Containers may be waiting on the pass that asks. */
const LIST_TIMEOUT_MS = 3000;
/** gpu-manager's /usage names a pod's user after this one variable. The rest of the environment is dropped. */
const submitter = z
  .object({
    spec: z.object({
      containers: z.array(
        z.object({ env: z.array(z.object({ name: z.string(), value: z.string().optional() })).optional() }),
      ),
    }),
  })
  .transform(({ spec }) => ({
    submitter: spec.containers[0]?.env?.find(({ name }) => name === 'SUBMITTER')?.value,
  }));
const nodePod = z.intersection(podSchema, submitter);
export type NodePod = z.infer<typeof nodePod>;
const podList = z.object({ items: z.array(nodePod).nullish() });

export interface PodDirectoryOptions {
  client: KubeClient;
  nodeName: string;
  names: ResourceNames;
  log: Logger;
}

/** What the API server says of this node's pods, by the UIDs that kubelet uses. */
export class PodDirectory {
  readonly #options: PodDirectoryOptions;
  readonly #watch: Watch<NodePod>;
  readonly #listeners: (() => void)[] = [];
  readonly #eachListeners: ((versions: readonly NodePod[]) => void)[] = [];
  #ended = new Set<string>();
  /** The pods of the last look-up. */
  #asked: ReadonlySet<string> = new Set();

  constructor(options: PodDirectoryOptions) {
    this.#options = options;
    const { client, nodeName, names, log } = options;
    const notify = (): void => this.#listeners.forEach((listener) => listener());
    this.#watch = new Watch({
      path: '/api/v1/pods',
      fieldSelector: `spec.nodeName=${nodeName}`,
      schema: nodePod,
      client,
      log,
      onSync: notify,
      onChange: (_, current, previous) => {
        const versions = [current, previous].filter((each) => each !== undefined);
        for (const listener of this.#eachListeners) listener(versions);
        const pod = current ?? previous;
        const cameOrWent = !current || !previous || podHasEnded(current) !== podHasEnded(previous);
        const edited = !isDeepStrictEqual(current?.metadata.annotations, previous?.metadata.annotations);
        if (!pod || !(cameOrWent || edited) || gpuContainers(pod, names).length === 0) return;
        // kubelet is admitting it just now, and waits on us. Its checkpoint will bring the news.
        if (!previous && !this.#asked.has(kubeletUid(pod))) return;
        // This spares a list. A static pod, though, outlives its mirror.
        if (!current && kubeletUid(pod) === pod.metadata.uid) this.#ended.add(pod.metadata.uid);
        notify();
      },
    });
  }

  get problem(): string | undefined {
    return this.#watch.problem;
  }

  /** Calls `listener` when a GPU pod that was looked up comes, ends or has its annotations edited. */
  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  /** Calls `listener` when any pod changes in any way, with the pod as it is and as it was. */
  onEachChange(listener: (versions: readonly NodePod[]) => void): void {
    this.#eachListeners.push(listener);
  }

  /** The pods in the cache. */
  cached(): Map<string, NodePod> {
    return byKubeletUid(this.#watch.values());
  }

  run(signal: AbortSignal): Promise<void> {
    return this.#watch.run(signal);
  }

  /**
   * Looks up pods that kubelet has admitted. One that the cache lacks may be too new for it, so it counts as
   * ended only when a fresh list lacks it too. If none can be had, it is left out of the result.
   */
  async lookUp(uids: ReadonlySet<string>, signal: AbortSignal): Promise<Map<string, LivePod | 'ended'>> {
    this.#asked = uids;
    const cached = this.cached();
    const inDoubt = [...uids].some((uid) => !cached.has(uid) && !this.#ended.has(uid));
    const listed = inDoubt ? await this.#list(signal) : undefined;

    const found = new Map<string, LivePod | 'ended'>();
    for (const uid of uids) {
      const pod = (listed ?? cached).get(uid);
      if (pod) found.set(uid, podHasEnded(pod) ? 'ended' : this.#describe(pod));
      else if (listed || this.#ended.has(uid)) found.set(uid, 'ended');
    }
    this.#ended = new Set([...uids].filter((uid) => found.get(uid) === 'ended'));
    return found;
  }

  async #list(signal: AbortSignal): Promise<Map<string, Pod> | undefined> {
    // The watch is trying already, and tells us when it has got through.
    if (this.#watch.problem !== undefined) return undefined;
    const { client, nodeName, log } = this.#options;
    try {
      const query = { fieldSelector: `spec.nodeName=${nodeName}` };
      const list = await client.request('GET', '/api/v1/pods', { query, signal, timeoutMs: LIST_TIMEOUT_MS });
      return byKubeletUid(podList.parse(list).items ?? []);
    } catch (error) {
      if (!signal.aborted) log.warn({ reason: messageOf(error) }, "cannot list this node's pods");
      return undefined;
    }
  }

  #describe(pod: Pod): LivePod {
    const { uid, namespace, name, annotations } = pod.metadata;
    const appContainers = pod.spec.containers.map((container) => container.name);
    const containers = gpuContainers(pod, this.#options.names);
    return { apiUid: uid, namespace, name, annotations, appContainers, containers };
  }
}

function byKubeletUid(pods: readonly NodePod[]): Map<string, NodePod> {
  return new Map(pods.map((pod) => [kubeletUid(pod), pod]));
}

export function gpuContainers({ spec }: Pod, names: ResourceNames): LivePod['containers'] {
  // The API server writes every zero quantity as "0", and kubelet allocates nothing for one.
  return withRoles(spec)
    .filter(({ container: { resources } }) =>
      Object.values(names).some((name) => (resources.limits[name] ?? '0') !== '0'),
    )
    .map(({ container, role }) => ({ name: container.name, role }));
}
