import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { type CpuPolicy, loadDiagnostics, type PluginFolder } from '../../device-plugin/index.js';
import { codeOf, ignoring, messageOf } from '../../shared/service/index.js';
import { failed, ok, type Outcome, warning } from './finding.js';
import { whyUnreachable } from './socket.js';

const { kubeletCpuStatePath, readKubeletCpuPolicy, probeCheckpoint } = await loadDiagnostics();

const FIND_KUBELET = "start kubelet, run as root, and set --kubelet-root to kubelet's --root-dir";

/** Those of NVIDIA's plugin, GKE's, HAMi, gpu-manager, Volcano and Aliyun's gpushare. */
const RIVAL_SOCKET = /^(nvidia|vcore|vmemory|volcano|aliyungpushare).*\.sock$/i;
const RIVAL_RESOURCE = /^(nvidia\.com\/(gpu|mig-)|volcano\.sh\/v?gpu|aliyun\.com\/gpu)/;

export async function checkKubeletSocket({ kubeletSocket }: PluginFolder): Promise<Outcome> {
  const problem = await whyUnreachable(kubeletSocket);
  return problem === undefined ? ok(`it listens at ${kubeletSocket}`) : failed(problem, FIND_KUBELET);
}

export async function checkKubeletCheckpoint({ checkpoint }: PluginFolder): Promise<Outcome> {
  try {
    const exists = await probeCheckpoint(checkpoint);
    return ok(exists ? 'its format is known' : 'there is none until a device plugin registers');
  } catch (error) {
    return failed(messageOf(error), codeOf(error) === 'unsupported' ? 'upgrade kube-ration' : FIND_KUBELET);
  }
}

export async function checkKubeletCpus(kubeletRoot: string, ours: CpuPolicy = 'off'): Promise<Outcome> {
  const theirs = await readKubeletCpuPolicy(kubeletRoot);
  const found = `kubelet's CPU manager policy is ${theirs ?? 'unknown'}`;
  if (ours === 'off')
    return ok(theirs === 'static' ? `${found}, which rules out --cpu-policy exclusive` : found);
  if (theirs === undefined)
    return warning(`${found}: ${kubeletCpuStatePath(kubeletRoot)} does not tell`, FIND_KUBELET);
  if (theirs !== 'static') return ok(found);
  return failed(
    `${found}, so it may give any CPU to any pod`,
    "set kubelet's cpuManagerPolicy to none, or leave --cpu-policy off",
  );
}

/** Where kubelet mounts the volumes that the sidecar limits. */
export async function checkKubeletPods(kubeletRoot: string): Promise<Outcome> {
  const folder = join(kubeletRoot, 'pods');
  try {
    return ok(`${folder} has ${(await readdir(folder)).length}`);
  } catch (error) {
    return failed(`${folder} cannot be read (${codeOf(error) ?? messageOf(error)})`, FIND_KUBELET);
  }
}

export async function checkRivals(
  { path }: PluginFolder,
  allocatable: Readonly<Record<string, string>> = {},
): Promise<Outcome> {
  const rivals: string[] = [];
  for (const name of (await readdir(path).catch(ignoring('ENOENT', 'ENOTDIR'))) ?? []) {
    if (RIVAL_SOCKET.test(name) && (await whyUnreachable(join(path, name))) === undefined)
      rivals.push(`listens at ${name}`);
  }
  // A resource stays in the node's status after its plugin has gone, with nothing allocatable.
  for (const [resource, amount] of Object.entries(allocatable)) {
    if (RIVAL_RESOURCE.test(resource) && amount !== '0') rivals.push(`offers ${amount} ${resource}`);
  }
  if (rivals.length === 0) return ok('no other plugin offers NVIDIA GPUs');
  return failed(
    `another plugin ${rivals.join(' and ')}, so a GPU can be given out twice`,
    "keep that plugin's DaemonSet off this node; for NVIDIA's GPU Operator, label the node nvidia.com/gpu.deploy.device-plugin=false",
  );
}
