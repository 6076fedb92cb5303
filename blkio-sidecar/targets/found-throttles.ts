import { type Cgroups, IO_KEYS, type IoKey } from '../../shared/cgroup/index.js';
import { readIoLimits } from '../../shared/cgroup/io-throttle.js';
import { ignoring } from '../../shared/service/index.js';

/** The keys that one cgroup has throttles for, on any device. */
export interface FoundThrottle {
  /** kubelet's UID of the pod, or the ID of a container that runs outside any pod's cgroup. */
  owner: string;
  /** From the top of the tree, which need not be mounted at the same place next time. */
  cgroup: string;
  keys: IoKey[];
}

/** Every throttle that lies where a sidecar would write one, whoever wrote it. It needs no API server and no state. */
export async function findThrottles(cgroups: Cgroups): Promise<FoundThrottle[]> {
  const hierarchy = cgroups.hierarchies.find(({ controllers }) => controllers.includes('io'));
  if (!hierarchy) return [];
  const gone = ignoring('not-found');
  const found: FoundThrottle[] = [];
  for (const [owner, tops] of await cgroups.ofAll('io')) {
    for (const top of tops) {
      const dirs = hierarchy.version === 2 ? [top] : await cgroups.fs.subtree(top).catch(gone);
      for (const dir of dirs ?? []) {
        const limits = [
          ...((await readIoLimits(cgroups.fs, { hierarchy, dir }).catch(gone))?.values() ?? []),
        ];
        const keys = IO_KEYS.filter((key) => limits.some((each) => key in each));
        if (keys.length > 0) found.push({ owner, cgroup: dir.slice(hierarchy.mountPoint.length), keys });
      }
    }
  }
  return found;
}
