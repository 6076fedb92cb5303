import { type Cgroups, ContainerPids } from '../../shared/cgroup/index.js';
import type { CriClient } from '../../shared/cri/index.js';
import type { Answer } from '../../shared/node/answer.js';
import { messageOf } from '../../shared/service/index.js';
import { failed, ok, skipped, type Outcome, warning } from './finding.js';

/** One container may have just exited, or hide its processes in a sandbox. */
const CONTAINERS_TRIED = 5;

export function checkCgroups(cgroups: Cgroups): Outcome {
  if (cgroups.hierarchies.length === 0)
    return failed('no cgroup tree is mounted', "mount the node's /sys/fs/cgroup");
  const { version, mountPoint } = cgroups.hierarchy();
  return ok(`cgroup v${version} at ${mountPoint}`);
}

export function checkIoController(cgroups: Cgroups): Outcome {
  const tree = cgroups.hierarchies.find(({ controllers }) => controllers.includes('io'));
  if (tree) return ok(`at ${tree.mountPoint}`);
  return failed(
    'no cgroup tree has the io or blkio controller',
    "mount the node's /sys/fs/cgroup, and boot a kernel with CONFIG_BLK_DEV_THROTTLING and without cgroup_disable=io",
  );
}

export function checkCgroupDriver({ value, evidence }: Answer<string | undefined>): Outcome {
  return value === undefined
    ? skipped(`${evidence}, so cgroups are searched in both spellings`)
    : ok(`${value}: ${evidence}`);
}

/** Does what the sidecar does, on pods that run now. */
export async function checkPodCgroup(cgroups: Cgroups, cri: CriClient): Promise<Outcome> {
  let problem: string | undefined;
  for (const { uid, namespace, name } of (await cri.listPods({ ready: true })).slice(0, CONTAINERS_TRIED)) {
    try {
      const { cgroup, by } = await cgroups.locatePod(uid, 'io');
      const evidence = by === 'runtime' ? 'the runtime says so' : 'it is named after the pod';
      return ok(`${namespace}/${name} has ${cgroup.dir}: ${evidence}`);
    } catch (error) {
      problem = messageOf(error);
    }
  }
  if (problem === undefined) return skipped('no pod is running');
  return warning(
    `${problem}; a pod's limits are then divided among its containers' cgroups`,
    "leave kubelet's cgroupsPerQOS on, and mount the node's /sys/fs/cgroup",
  );
}

/** Does what the agents do, on containers that run now. */
export async function checkPids(cgroups: Cgroups, cri: CriClient): Promise<Outcome> {
  const pids = new ContainerPids(cri, cgroups);
  let problem: string | undefined;
  for (const { id, podNamespace, podName } of (await cri.list({ state: 'running' })).slice(
    0,
    CONTAINERS_TRIED,
  )) {
    try {
      const owners = await pids.containersOf(await pids.pidsOf(id));
      if ([...owners.values()].some((owner) => owner?.id === id))
        return ok(`found those of ${podNamespace}/${podName}`);
      problem = `the processes of ${podNamespace}/${podName} are not in /proc`;
    } catch (error) {
      problem = messageOf(error);
    }
  }
  if (problem === undefined) return skipped('no container is running');
  return failed(problem, "run with hostPID: true and the node's /sys/fs/cgroup");
}
