import { basename } from 'node:path';
import { coalesce } from '../service/coalesce.js';
import { codeOf, RationError } from '../service/ration-error.js';
import { containerIdOfName, isNamedAfterPod, podUidOfPath } from './cgroup-names.js';
import type { CgroupFs } from './cgroupfs.js';

const MAX_DEPTH = 12;
const MAX_CGROUPS = 50_000;

/** Folders by pod UID, and by container ID. */
type Findings = Map<string, string[]>;

/** Finds cgroups by searching one tree. A burst of searches shares one walk. */
export class CgroupIndex {
  readonly #fs: CgroupFs;
  readonly #mountPoint: string;
  readonly #search = coalesce(async () => (this.#known = await this.#walk()));
  #known: Findings = new Map();

  constructor(fs: CgroupFs, mountPoint: string) {
    this.#fs = fs;
    this.#mountPoint = mountPoint;
  }

  /** Every cgroup named after this pod UID or container ID. Containers inside a pod's cgroup are not listed. */
  async named(id: string): Promise<string[]> {
    const [only, ...others] = this.#known.get(id) ?? [];
    if (only !== undefined && others.length === 0 && (await this.#fs.exists(only))) return [only];
    return (await this.#search()).get(id) ?? [];
  }

  /** Every cgroup of this pod. */
  async ofPod(uid: string): Promise<string[]> {
    return (await this.named(uid)).filter((dir) => isNamedAfterPod(dir, uid));
  }

  /** What `named` gives, for every name. */
  all(): Promise<ReadonlyMap<string, readonly string[]>> {
    return this.#search();
  }

  /** Every cgroup of this container. Without a pod's UID, it looks inside all pods. */
  async ofContainer(id: string, podUid?: string): Promise<string[]> {
    const inside = async (pods: string[]): Promise<string[]> => {
      const children = await Promise.all(pods.map((pod) => this.#childrenOf(pod)));
      return children.flat().filter((dir) => containerIdOfName(basename(dir)) === id);
    };
    if (podUid) {
      const found = await inside(await this.ofPod(podUid));
      return found.length > 0 ? found : this.named(id);
    }
    const all = await this.#search();
    const found = await inside([...all.values()].flat().filter(podUidOfPath));
    return found.length > 0 ? found : (all.get(id) ?? []);
  }

  async #childrenOf(dir: string): Promise<string[]> {
    return this.#fs.children(dir).catch((error: unknown) => {
      // A user may close a cgroup that is delegated to it, even to a root without capabilities. No pod is in there.
      const isClosed = error instanceof RationError && codeOf(error.cause) === 'EACCES';
      if (isClosed || codeOf(error) === 'not-found') return [];
      throw error;
    });
  }

  // The walk never enters a pod: what a tenant names its own child cgroups must not mislead us.
  async #walk(): Promise<Findings> {
    const findings: Findings = new Map();
    let level = await this.#fs.children(this.#mountPoint);
    for (let depth = 1, seen = 0; level.length > 0 && depth <= MAX_DEPTH; depth++) {
      seen += level.length;
      if (seen > MAX_CGROUPS) {
        throw new RationError(
          'unreadable',
          `gave up searching ${this.#mountPoint} after ${MAX_CGROUPS} cgroups`,
        );
      }
      const outsidePods: string[] = [];
      for (const dir of level) {
        const podUid = podUidOfPath(dir);
        const id = podUid ?? containerIdOfName(basename(dir));
        if (id !== undefined) findings.set(id, [...(findings.get(id) ?? []), dir]);
        if (podUid === undefined) outsidePods.push(dir);
      }
      level = (await Promise.all(outsidePods.map((dir) => this.#childrenOf(dir)))).flat();
    }
    return findings;
  }
}
