import {
  CGROUP_DRIVERS,
  type CgroupDriver,
  driverOfPath,
  expandRuntimePath,
  podUidOfPath,
} from '../cgroup/cgroup-names.js';
import type { Cgroups } from '../cgroup/cgroups.js';
import type { CriClient } from '../cri/index.js';
import type { Answer } from './answer.js';
import type { KubeletProcess } from './kubelet-process.js';

/** The runtime comes before kubelet's settings, since kubelet too takes the runtime's word. */
export async function findCgroupDriver(
  cri: CriClient,
  kubelet: KubeletProcess | undefined,
  cgroups: Cgroups,
): Promise<Answer<CgroupDriver | undefined>> {
  const told = await askRuntime(cri).catch(() => undefined);
  if (told) return told;
  const configured = CGROUP_DRIVERS.find((driver) => driver === kubelet?.cgroupDriver);
  if (configured) return { value: configured, evidence: "kubelet's settings name it" };
  const pods = [...(await cgroups.ofAll()).values()].flat().filter(podUidOfPath);
  const [value, ...others] = new Set(pods.map(driverOfPath));
  if (value && others.length === 0) return { value, evidence: "all pods' cgroups are named in its way" };
  return { value: undefined, evidence: 'neither the runtime, kubelet nor a pod shows it' };
}

async function askRuntime(cri: CriClient): Promise<Answer<CgroupDriver> | undefined> {
  const value = await cri.cgroupDriver();
  if (value) return { value, evidence: 'the runtime says so' };
  const [pod] = await cri.listPods({ ready: true });
  const path = pod && expandRuntimePath((await cri.cgroupsPathInPod(pod.uid)) ?? '');
  if (!pod || path === undefined) return undefined;
  return {
    value: driverOfPath(path),
    evidence: `the runtime's path for ${pod.namespace}/${pod.name} is spelt so`,
  };
}
