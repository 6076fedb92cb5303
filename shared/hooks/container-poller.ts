import type { Container, CriClient, RuntimePod } from '../cri/index.js';
import type { HookContainer } from './lifecycle/controller.js';
import type { Lifecycle } from './lifecycle/lifecycle.js';

/**
 * Learns of starts and stops by listing containers. CRI's event stream is no use: on containerd 1.7 a second
 * reader steals kubelet's events, and on 2.x a slow one blocks the runtime.
 */
export class ContainerPoller {
  readonly #cri: Pick<CriClient, 'list' | 'listPods' | 'version'>;
  readonly #lifecycle: Lifecycle;
  /** The containers that the last list lacked though they were being created. */
  #unlisted = new Set<string>();

  constructor(cri: Pick<CriClient, 'list' | 'listPods' | 'version'>, lifecycle: Lifecycle) {
    this.#cri = cri;
    this.#lifecycle = lifecycle;
  }

  /** Hands the controllers all containers, unless `isWanted` says no once they are listed. */
  async synchronize(isWanted: () => boolean): Promise<void> {
    const [runtime, containers] = await Promise.all([this.#cri.version(), this.#list()]);
    if (!isWanted()) return;
    this.#lifecycle.runtime = runtime;
    await this.#lifecycle.synchronize(containers);
  }

  /** Reports what differs from the lifecycle's view. `eventCount` must rise with each event from elsewhere. */
  async catchUp(eventCount: () => number): Promise<void> {
    const lifecycle = this.#lifecycle;
    const before = eventCount();
    const listed = new Map((await this.#list()).map((container) => [container.id, container]));
    const isStale = (): boolean => eventCount() !== before;
    const unlisted = new Set<string>();
    for (const { id, state } of [...lifecycle.containers.values()]) {
      if (isStale()) return;
      if (listed.has(id)) continue;
      // The runtime lists a container only some time after its pre-create.
      if (state === 'created' && !this.#unlisted.has(id)) unlisted.add(id);
      else await lifecycle.stopped(id);
    }
    this.#unlisted = unlisted;
    for (const container of listed.values()) {
      if (isStale()) return;
      const known = lifecycle.containers.get(container.id);
      if (container.state === 'running' && known?.state !== 'running')
        await lifecycle.started({ ...known, ...container });
    }
  }

  async #list(): Promise<HookContainer[]> {
    const live = (await this.#cri.list()).filter(({ state }) => state !== 'exited');
    const pods = new Map([...this.#lifecycle.containers.values()].map(({ pod }) => [pod.uid, pod]));
    if (live.some(({ podUid }) => podUid !== '' && !pods.has(podUid)))
      for (const pod of await this.#cri.listPods()) pods.set(pod.uid, pod);
    return live.map((container) => ({
      id: container.id,
      name: container.name,
      state: container.state === 'created' ? 'created' : 'running',
      pod: pods.get(container.podUid) ?? podOf(container),
    }));
  }
}

function podOf({ podUid, podName, podNamespace }: Container): RuntimePod {
  return { uid: podUid, name: podName, namespace: podNamespace, labels: {}, annotations: {} };
}
