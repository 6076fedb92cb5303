import { dirname } from 'node:path';
import type { CriClient } from '../cri/index.js';
import { expandRuntimePath, isNamedAfterPod } from './cgroup-names.js';

/** Several times what a node runs. The oldest answer goes first. */
const MAX_PODS = 2000;
/** For this long, a runtime that has failed, or has not told of a pod, is not asked again. */
const REST_MS = 5000;

/** What the runtime says of pods' cgroups. Each pod costs one question, and a runtime that is away delays few. */
export class RuntimePodCgroups {
  readonly #cri: Pick<CriClient, 'cgroupsPathInPod'>;
  readonly #answers = new Map<string, { path: string | undefined; until: number }>();
  #restsUntil = 0;

  constructor(cri: Pick<CriClient, 'cgroupsPathInPod'>) {
    this.#cri = cri;
  }

  /** The pod's own cgroup, from the top of the runtime's tree. It never rejects. */
  async pathOf(uid: string): Promise<string | undefined> {
    const known = this.#answers.get(uid);
    if (performance.now() < Math.max(known?.until ?? 0, this.#restsUntil)) return known?.path;
    try {
      const said = await this.#cri.cgroupsPathInPod(uid);
      const parent = dirname(expandRuntimePath(said ?? '') ?? '');
      // Without cgroupsPerQOS, all pods' containers have one parent, which must never get a pod's limits.
      const path = isNamedAfterPod(parent, uid) ? parent : undefined;
      this.#remember(uid, path, said === undefined ? REST_MS : Infinity);
      return path;
    } catch {
      this.#restsUntil = performance.now() + REST_MS;
      return undefined;
    }
  }

  /** For an answer that does not exist: the pod has gone or moved, or the runtime sees another tree. */
  distrust(uid: string): void {
    this.#remember(uid, undefined, REST_MS);
  }

  #remember(uid: string, path: string | undefined, forMs: number): void {
    this.#answers.delete(uid);
    this.#answers.set(uid, { path, until: performance.now() + forMs });
    const [oldest] = this.#answers.keys();
    if (oldest !== undefined && this.#answers.size > MAX_PODS) this.#answers.delete(oldest);
  }
}
