import { chmodSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { buildProbe } from '../device-plugin/native/probe.ts';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { addFakeCuda } from '../fake-driver/cuda.ts';
import { serveApiToPods } from '../lab/api-service.ts';
import { run } from '../lab/command.ts';
import { POD_NETWORK } from '../lab/layout.ts';
import { INSTALL_NAMESPACE, overlay } from '../lab/manifests.ts';

/** Where a driver container mounts its root. */
const DRIVER_ROOT = '/run/nvidia/driver';

/** Gives the node a fake driver with two GPUs of 80 GiB. Gives a folder on the node with the CUDA program `probe`. */
export async function installDriver(lab, row) {
  await lab.run(['mkdir', '-p', DRIVER_ROOT]);
  await lab.run(['mount', '--no-mtab', '-t', 'tmpfs', '-o', 'mode=755', 'tmpfs', DRIVER_ROOT]);
  const programs = mkdtempSync(join(lab.paths.tmp, 'probe-'));
  chmodSync(programs, 0o755);
  await buildProbe(join(programs, 'probe'), await addFakeCuda(await buildFakeDriver(DRIVER_ROOT)), []);
  if (row.vm) for (const folder of [DRIVER_ROOT, programs]) await lab.upload(folder);
  return programs;
}

/** Under emulation, four starts of Node at once outlast the startup probes, and each probe takes their CPU time. */
const EMULATED = {
  replicas: [{ name: 'kube-ration-monitor', count: 0 }],
  patches: [
    {
      target: { kind: 'DaemonSet' },
      patch: JSON.stringify([
        { op: 'replace', path: '/spec/template/spec/containers/0/startupProbe/periodSeconds', value: 5 },
      ]),
    },
  ],
};

/** Installs kube-ration as docs/install.md says for such a node. */
export async function installManifests(lab, row) {
  await serveApiToPods(lab);
  if (row.vm) await run(['busybox', 'ip', 'route', 'add', POD_NETWORK, 'via', lab.machine.address]);
  const components = [...row.components, 'exclusive-cpus'];
  await lab.kubectl(['apply', '-k', overlay({ components, ...(row.vm && EMULATED) })]);
  await lab.kubectl(['label', 'node', lab.nodeName, 'kube-ration.io/gpu=true']);
  const timeout = `--timeout=${lab.patience.timeoutMs}ms`;
  await lab.kubectl(['rollout', 'status', timeout, '-n', INSTALL_NAMESPACE, 'daemonsets,deployments']);
}
