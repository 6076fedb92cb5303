import { join } from 'node:path';
import type { Cgroup, Cgroups, Hierarchy } from '../../shared/cgroup/index.js';
import { bareContainerId } from '../../shared/cri/index.js';
import { ignoring } from '../../shared/service/index.js';
import { kataOverheadOf } from '../targets/pod-cgroups.js';
import type { StoragePod } from '../targets/storage-pod.js';

export interface CgroupsOfPod {
  /** Without `cgroupsPerQOS`, kubelet makes none. */
  own: Cgroup | undefined;
  /** They do not overlap, and between them count all of the pod's IO. */
  tops: Cgroup[];
}

/** Finds the cgroups that count each pod's IO, from one search of the tree, with no watch and no call to the runtime. */
export class CountingCgroups {
  private constructor(
    readonly cgroups: Cgroups,
    readonly hierarchy: Hierarchy,
    readonly dirsById: ReadonlyMap<string, readonly string[]>,
    readonly hasKata: boolean,
  ) {}

  /** `undefined` on a node without the io controller. */
  static async search(cgroups: Cgroups): Promise<CountingCgroups | undefined> {
    const hierarchy = cgroups.hierarchies.find(({ controllers }) => controllers.includes('io'));
    if (!hierarchy) return undefined;
    const hasKata = await cgroups.fs.exists(join(hierarchy.mountPoint, 'kata_overhead'));
    return new CountingCgroups(cgroups, hierarchy, await cgroups.ofAll('io'), hasKata);
  }

  async of({ kubeletUid, status }: StoragePod): Promise<CgroupsOfPod> {
    const { cgroups, hierarchy, dirsById } = this;
    const at = (dir: string): Cgroup => ({ hierarchy, dir });
    // The search lists only containers that run outside any pod's cgroup.
    const outside = [
      status.containerStatuses,
      status.initContainerStatuses,
      status.ephemeralContainerStatuses,
    ]
      .flat()
      .flatMap(({ containerID }) => dirsById.get(bareContainerId(containerID ?? '')) ?? [])
      .map(at);
    const [only, ...twins] = dirsById.get(kubeletUid) ?? [];
    if (only === undefined) return { own: undefined, tops: outside };
    const own = twins.length === 0 ? at(only) : await cgroups.ofPod(kubeletUid, 'io');

    const isV1 = hierarchy.version === 1;
    const children =
      isV1 || this.hasKata ? ((await cgroups.fs.children(own.dir).catch(ignoring('not-found'))) ?? []) : [];
    const kata = this.hasKata ? await kataOverheadOf(cgroups.fs, own, children) : [];
    return { own, tops: [...(isV1 ? children.map(at) : [own]), ...outside, ...kata] };
  }
}
