import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { CriClient } from '../cri/index.js';
import type { Answer } from './answer.js';
import { type NodeView, ownPodUid, waysTo } from './node-view.js';
import { DEFAULT_KUBELET_ROOT } from './usual-paths.js';

/** kubelet's own, k0s's and MicroK8s's. */
const USUAL_ROOTS = [
  DEFAULT_KUBELET_ROOT,
  '/var/lib/k0s/kubelet',
  '/var/snap/microk8s/common/var/lib/kubelet',
];
const OWN_FOLDER = "it has this pod's folder";
/** A container may have gone since it was listed. */
const CONTAINERS_TRIED = 3;

/** Its value is the way by which this process reaches the folder, or the node's path if there is none. */
export interface KubeletRoot extends Answer<string> {
  /** `hidden` if its files cannot be seen from here. A `guessed` one is only a usual place. */
  readonly state: 'found' | 'hidden' | 'guessed';
}

type Runtime = Pick<CriClient, 'list' | 'mountsOf'>;

/** Finds kubelet's --root-dir. Without `cri`, the runtime is not asked. It never rejects. */
export async function findKubeletRoot(
  given: string | undefined,
  view: NodeView,
  cri?: Runtime,
): Promise<KubeletRoot> {
  const { hostRoot, kubelet } = view;
  if (given !== undefined) {
    const [, ...others] = await waysTo(given, view);
    return reach(given, [given, ...others], '--kubelet-root names it');
  }
  const usual = USUAL_ROOTS.map((root) => join(hostRoot, root));
  const uid = ownPodUid(view);
  const own = uid && [...usual, ...mountedRoots(view)].find((root) => existsSync(join(root, 'pods', uid)));
  if (own) return { value: own, state: 'found', evidence: OWN_FOLDER };

  if (kubelet?.rootDir !== undefined) {
    const evidence = `kubelet, pid ${kubelet.pid}, has --root-dir=${kubelet.rootDir}`;
    return reach(kubelet.rootDir, await waysTo(kubelet.rootDir, view), evidence);
  }
  const told = cri && (await askRuntime(cri, uid).catch(() => undefined));
  if (told) return reach(told.value, await waysTo(told.value, view), told.evidence);

  const ways = (await Promise.all(USUAL_ROOTS.map((root) => waysTo(root, view)))).flat();
  const ours = uid && ways.find((root) => existsSync(join(root, 'pods', uid)));
  if (ours) return { value: ours, state: 'found', evidence: OWN_FOLDER };
  const way = ways.find(hasKubeletFiles);
  const value = way ?? join(hostRoot, DEFAULT_KUBELET_ROOT);
  if (uid !== undefined)
    return { value, state: 'hidden', evidence: "a usual place, but none has this pod's folder" };
  return {
    value,
    state: way === undefined ? 'hidden' : 'guessed',
    evidence: 'a usual place; neither kubelet nor a container shows another',
  };
}

/** A pod has the folders above its mounts, so that a folder exists does not show that it is the node's. */
function hasKubeletFiles(root: string): boolean {
  return ['pods', 'cpu_manager_state'].some((name) => existsSync(join(root, name)));
}

function reach(path: string, ways: readonly string[], evidence: string): KubeletRoot {
  const way = ways.find(hasKubeletFiles);
  return { value: way ?? path, state: way === undefined ? 'hidden' : 'found', evidence };
}

/** Those of which we have the folder `pods` mounted, or a volume in it. */
function mountedRoots({ mounts }: NodeView): string[] {
  const roots = mounts.flatMap(
    ({ mountPoint }) => /^(.+?)\/pods(?:$|\/[^/]+\/volumes\/)/.exec(mountPoint)?.[1] ?? [],
  );
  return [...new Set(roots)];
}

/** kubelet mounts a hosts file and a termination log into each container, from ROOT/pods/UID. */
async function askRuntime(cri: Runtime, ownUid: string | undefined): Promise<Answer<string> | undefined> {
  const own = ownUid === undefined ? [] : await cri.list({ state: 'running', podUid: ownUid });
  const containers = own.length > 0 ? own : await cri.list({ state: 'running' });
  for (const { id, podUid, podNamespace, podName } of containers
    .filter((each) => each.podUid)
    .slice(0, CONTAINERS_TRIED)) {
    for (const { hostPath } of await cri.mountsOf(id).catch(() => [])) {
      const [root = '', rest = ''] = hostPath.split(`/pods/${podUid}/`);
      if (/^(etc-hosts$|containers\/)/.test(rest))
        return {
          value: root,
          evidence: `the runtime mounts files of ${podNamespace}/${podName} from ${root}`,
        };
    }
  }
  return undefined;
}
