import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { Kubelet } from '../../fakes/kubelet.ts';
import { useScratch } from '../../scratch.ts';
import { CORE, MEMORY } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

describe('registering with kubelet', () => {
  const scratch = useScratch();
  const node = useSimulatedNode();

  it('takes a new socket for each attempt, across restarts too, and leaves no old one', async () => {
    node.kubelet.refusesReusedSockets = true;
    const others = ['kubelet.sock', 'nvidia-gpu.sock'];
    for (const name of ['ration-gpu-core.sock', 'ration-gpu-memory.0badcafe.sock', others[1]])
      writeFileSync(join(node.kubelet.folder, name), '');
    await node.startAgent();
    node.kubelet.disconnect(CORE);
    await node.ready();
    await node.agent.stop();
    await node.startAgent();

    const endpoints = node.kubelet.registrations.map(({ endpoint }) => endpoint);
    assert.deepEqual([endpoints.length, new Set(endpoints).size], [5, 5]);
    const sockets = readdirSync(node.kubelet.folder).filter((name) => name.endsWith('.sock'));
    assert.deepEqual(sockets.sort(), [...others, ...endpoints.slice(-2)].sort());
  });

  it('uses the fixed folder under a moved root, and waits for it on a node where kubelet has never run', async () => {
    await node.kubelet.stop();
    rmSync(node.kubelet.folder, { recursive: true });
    node.agent = await node.launch();
    await node.readiness(/^agent: cannot reach kubelet, as there is no .*var\/lib\/kubelet\/device-plugins/m);

    const root = join(node.dir, 'var/lib/kubelet');
    mkdirSync(root, { recursive: true });
    const kubelet = await Kubelet.listen({ root, cdiDir: node.cdiDir });
    scratch.defer(() => kubelet.stop());
    await kubelet.waitForResources(CORE, MEMORY);
    await eventually(async () => assert.match((await node.agent.get('/readyz')).body, /^ok/));
  });
});
