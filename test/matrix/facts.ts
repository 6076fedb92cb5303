// What a node really is, by its own programs and files. Nothing here reads the row or the product's code.
import { dirname, join } from 'node:path';
import { containerId } from '../node/throttles.ts';

const BUNDLES = '/run/containerd/io.containerd.runtime.v2.task/k8s.io';
const OCI_STATE = '/run/containerd/runc/k8s.io';
/** Where the manifests let an agent write files for the runtime. */
const AGENT_FOLDERS = ['/run', '/var/lib/kube-ration'];

const versionIn = (text) => /\d+\.\d+(\.\d+)?/.exec(text)[0];

/** The first container of a running pod: the OCI runtime that made it, its `pid`, and its OCI `config`. */
export async function containerOf(lab, pod) {
  const id = containerId(await lab.get(pod), pod.spec.containers[0].name);
  const read = (file) => lab.run(['cat', join(BUNDLES, id, file)]);
  const program = (await read('runtime')) || 'runc';
  // runc and crun cannot read each other's state.
  const { pid } = JSON.parse(await lab.run([program, '--root', OCI_STATE, 'state', id]));
  return { program, pid, config: JSON.parse(await read('config.json')) };
}

async function refusesToExecute(lab, folder) {
  const script =
    'mkdir -p "${0%/*}" && printf "#!/bin/sh\\n" >"$0" && chmod +x "$0" || exit; "$0"; echo $?; rm "$0"';
  return Number(await lab.run(['sh', '-c', script, join(folder, 'trial')])) === 126;
}

/** The node that runs `pod`, with the keys of a row and whole versions. */
export async function nodeFacts(lab, pod) {
  const { nodeInfo } = (await lab.api('GET', `/api/v1/nodes/${lab.nodeName}`)).status;
  const kubernetes = [nodeInfo.kubeletVersion, (await lab.api('GET', '/version')).gitVersion].map(versionIn);
  const { program, pid, config } = await containerOf(lab, pod);
  const [, ociName, ociVersion] = /^(\S+) version (\S+)/.exec(await lab.run([program, '--version']));
  const filesystem = await lab.run(['stat', '--file-system', '--format=%T', '/sys/fs/cgroup']);
  const cgroups = await lab.run(['cat', `/proc/${pid}/cgroup`]);
  // kubelet writes this file as ROOT/pods/UID/etc-hosts.
  const hosts = config.mounts.find(({ destination }) => destination === '/etc/hosts').source;
  const noexec = [];
  for (const folder of AGENT_FOLDERS) if (await refusesToExecute(lab, folder)) noexec.push(folder);
  return {
    kubernetes: [...new Set(kubernetes)].join(' and '),
    runtime: `${nodeInfo.containerRuntimeVersion.split(':')[0]} ${versionIn(nodeInfo.containerRuntimeVersion)}`,
    ociRuntime: `${ociName} ${versionIn(ociVersion)}`,
    cgroups: `${filesystem.trim() === 'cgroup2fs' ? 'v2' : 'v1'}, ${cgroups.includes('/kubepods.slice/') ? 'systemd' : 'cgroupfs'}`,
    noexec,
    kubeletRoot: dirname(dirname(dirname(hosts))),
  };
}

/** Bytes per second by device, from a container's own cgroup on v1, or from its pod's on v2. */
export async function writeLimits(lab, pod) {
  const cgroups = await lab.run(['cat', `/proc/${(await containerOf(lab, pod)).pid}/cgroup`]);
  const [, v1] = /^\d+:blkio:(.*)/m.exec(cgroups) ?? [];
  const file = v1
    ? `/sys/fs/cgroup/blkio${v1}/blkio.throttle.write_bps_device`
    : `/sys/fs/cgroup${/^0::(.*pod[0-9a-f]{8}[^/]*)/m.exec(cgroups)[1]}/io.max`;
  const rules = (await lab.run(['cat', file])).matchAll(v1 ? /^(\S+) (\d+)/gm : /^(\S+) .*\bwbps=(\d+)/gm);
  return Object.fromEntries([...rules].map(([, device, bytes]) => [device, Number(bytes)]));
}

/** The CPUs on which a container's first process may run. */
export async function allowedCpus(lab, pod) {
  const status = await lab.run(['cat', `/proc/${(await containerOf(lab, pod)).pid}/status`]);
  return /^Cpus_allowed_list:\s+(\S+)/m
    .exec(status)[1]
    .split(',')
    .flatMap((range) => {
      const [first, last = first] = range.split('-').map(Number);
      return Array.from({ length: last - first + 1 }, (_, i) => first + i);
    });
}
