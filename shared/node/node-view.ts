import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { Mount } from '../cgroup/mountinfo.js';
import { resolveUnder } from './host-path.js';
import type { KubeletProcess } from './kubelet-process.js';
import { HOST_MOUNT } from './usual-paths.js';

/** What this process can see of the node at one moment, without the runtime. */
export interface NodeView {
  /** Default `/`. The usual paths are looked for below it. */
  readonly hostRoot: string;
  readonly procRoot: string;
  /** Our own. */
  readonly mounts: readonly Mount[];
  readonly kubelet: KubeletProcess | undefined;
}

/** kubelet's UID for the pod in which this process runs. kubelet mounts a hosts file from each pod's own folder. */
export function ownPodUid({ mounts }: NodeView): string | undefined {
  const hosts = mounts.find(({ mountPoint }) => mountPoint === '/etc/hosts');
  return /\/([^/]+)\/etc-hosts$/.exec(hosts?.root ?? '')?.[1];
}

/** The ways to one of the node's paths, the best first: as it is, in a mount of the node's root, and with hostPID. */
export async function waysTo(path: string, { hostRoot, procRoot, kubelet }: NodeView): Promise<string[]> {
  const roots = [join(hostRoot, HOST_MOUNT), `${procRoot}/1/root`, kubelet?.root ?? []].flat();
  const ways = roots.map((root) =>
    resolveUnder(root, path).then(
      (resolved) => [join(root, resolved)],
      () => [],
    ),
  );
  return [join(hostRoot, path), ...(await Promise.all(ways)).flat()];
}

/** The same for every way to one file. Undefined if there is none to be seen. */
export function identityOf(path: string): string | undefined {
  try {
    const { dev, ino } = statSync(path, { bigint: true });
    return `${dev}:${ino}`;
  } catch {
    return undefined;
  }
}
