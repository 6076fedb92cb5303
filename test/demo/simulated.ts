import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { renderBlkioStatus } from '../../cli/blkio-table.ts';
import { renderGpuStatus } from '../../cli/gpu-table.ts';
import { startGpuAgent } from '../../dist/device-plugin/agent.js';
import { storageNode } from '../blkio-sidecar/storage-node.ts';
import { CORE, gpu, MEMORY } from '../device-plugin/gpu-pod.ts';
import { buildFakeDriver, holdCommand } from '../fake-driver/build.ts';
import { agentService } from '../fakes/agent-service.ts';
import { Kubelet } from '../fakes/kubelet.ts';
import {
  describeTenants,
  heading,
  limitHeld,
  LIMITS_MIB,
  TENANTS,
  tenantsShare,
  WRITE_BPS,
} from './script.ts';

const NODE_NAME = 'here';

async function shareGpu({ tree, api, runtime, stateDir }, scratch) {
  heading('Simulated: two pods share a fake GPU');
  const driver = await buildFakeDriver(join(tree.root, 'driver'), '1x80Gi');
  const cdiDir = join(tree.root, 'cdi');
  const kubelet = await Kubelet.listen({ root: tree.kubeletRoot, cdiDir });
  scratch.defer(() => kubelet.stop());
  const service = await agentService('gpu', stateDir);
  scratch.defer(() => service.stop());
  await service.launch(() =>
    startGpuAgent(service, {
      ...{ nodeName: NODE_NAME, kubeconfig: api.kubeconfig, criEndpoint: runtime.endpoint, cdiDir },
      ...{ driverRoot: driver.root, kubeletRoot: tree.kubeletRoot, procRoot: tree.procRoot },
    }),
  );
  await kubelet.waitForResources(CORE, MEMORY);

  describeTenants();
  for (const { name, core, memory, holdsMib } of TENANTS) {
    const containers = [{ name: 'main', resources: { limits: gpu(core, memory) } }];
    const metadata = { name, namespace: 'shop' };
    const pod = api.put({ kind: 'Pod', metadata, spec: { nodeName: NODE_NAME, containers } });
    await kubelet.admit(pod);
    const { pid } = await (await kubelet.start(pod)).run(holdCommand(holdsMib));
    tree.container(runtime, pod, 'main', [pid]);
  }
  const status = async () => (await service.report()).status;
  await tenantsShare(status);
  console.log(`\n${renderGpuStatus(await status())}`);
  console.log('That is so in this run only: its driver has no CUDA. The demo on a real node shows the cap.');
}

async function limitVolume(node) {
  heading("Simulated: a pod's annotation reaches its cgroup");
  const sidecar = await node.start();
  const status = async () => (await sidecar.report()).status;
  const pod = node.addPod();
  for (const mib of LIMITS_MIB) {
    node.api.annotate(pod, { [WRITE_BPS]: `${mib}Mi` });
    await limitHeld(status, mib);
    console.log(`${WRITE_BPS}=${mib}Mi  →  io.max: ${node.rules(pod).join('; ')}`);
  }
  console.log(`\n${await renderBlkioStatus(await status())}`);
}

/** Shows both agents against the tests' fakes, and says why with `reason`. */
export async function showSimulated(reason) {
  console.log(
    `${reason}\n\nSo this run is SIMULATED. The agents are the real ones, but kubelet, the runtime, the API`,
  );
  console.log("server and the cgroups are the tests' fakes. Nothing is throttled, so there are no rates.");
  const root = realpathSync(mkdtempSync(join(tmpdir(), 'ration-')));
  const cleanups = [];
  const scratch = { dir: () => root, defer: (cleanup) => cleanups.unshift(cleanup) };
  try {
    const node = await storageNode(scratch);
    await limitVolume(node);
    await shareGpu(node, scratch);
  } finally {
    for (const cleanup of cleanups) await cleanup();
    rmSync(root, { recursive: true, force: true });
  }
}
