import type { Cgroups } from '../shared/cgroup/index.js';
import type { DeviceSources } from './targets/volume-devices.js';

interface NodeNameCheckOptions {
  nodeName: string;
  kubelet: DeviceSources['kubelet'];
  cgroups: Cgroups;
  /** The API server has listed this node's pods, and there are none. */
  isListEmpty: () => boolean;
}

/** Notices a wrong node name, under which the watch on pods works, and is simply empty. */
export class NodeNameCheck {
  readonly #options: NodeNameCheckOptions;
  #problem: string | undefined;

  constructor(options: NodeNameCheckOptions) {
    this.#options = options;
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  /** It is a problem until the check has passed. A moment's readiness would take a rolling update to the next node. */
  suspect(): void {
    this.#problem ??= 'not checked yet';
    void this.check();
  }

  async check(): Promise<void> {
    this.#problem = (await this.#runsUnlistedPods())
      ? `pods run here, but the API server has none on node "${this.#options.nodeName}"; check --node-name`
      : undefined;
  }

  async #runsUnlistedPods(): Promise<boolean> {
    const { kubelet, cgroups, isListEmpty } = this.#options;
    if (!isListEmpty()) return false;
    for (const uid of await kubelet.podUids().catch(() => [])) {
      // A folder may outlast its pod.
      const runs = await cgroups
        .ofPod(uid)
        .then((cgroup) => cgroups.hasProcesses(cgroup))
        .catch(() => false);
      if (runs) return isListEmpty();
    }
    return false;
  }
}
