import assert from 'node:assert/strict';
import { join } from 'node:path';
import { CdiSupport } from '../../../device-plugin/cdi/cdi-support.ts';
import { CriClient } from '../../../shared/cri/index.ts';
import { useScratch } from '../../scratch.ts';
import { recordingLog } from '../../fakes/agent-service.ts';
import { Runtime } from '../../fakes/runtime.ts';
import { CORE, gpu } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

describe('the GPU agent on a runtime without CDI', () => {
  const node = useSimulatedNode();

  it('stays up, is not ready, lists no healthy ID and starts nothing, until CDI appears', async () => {
    await node.startAgent({ sampleMs: 50 });
    const pod = await node.admit('pod', gpu(30, 4));
    await node.granted('pod');
    node.runtime.config = { enableCDI: false };
    await node.readiness(/^cdi: .*set enable_cdi = true/);
    assert.equal((await node.agent.get('/healthz')).status, 200);
    await node.allocatable(30, 4);
    assert.deepEqual(node.kubelet.devices(CORE).sort(), node.kubelet.assignedTo(pod, CORE).sort());
    await assert.rejects(node.kubelet.start(pod), /NoCdi: the container runtime has CDI off/);
    await node.eventsOf(pod, 'GpuShareGranted', 'GpuShareRefused');

    node.runtime.config = { enableCDI: true, cdiSpecDirs: ['/etc/cdi'] };
    await node.readiness(/reads CDI specs from \/etc\/cdi, not from .*set --cdi-dir/);

    node.runtime.config = { enableCDI: true, cdiSpecDirs: ['/etc/cdi', `${node.cdiDir}/`] };
    await node.ready();
    await node.allocatable(200, 124);
    assert.equal(await node.gpuOf(pod), node.driver.gpus[0].uuid);
  });
});

describe("the runtime's support for CDI", () => {
  const scratch = useScratch();

  async function problemAfter(...answers) {
    const features = async () => answers.shift() ?? Promise.reject(new Error('away'));
    const support = new CdiSupport({ features }, '/var/run/cdi', recordingLog());
    while (answers.length > 0) await support.check();
    return support.problem;
  }

  it('is taken for granted where the runtime does not say, and /run is /var/run', async () => {
    assert.equal(await problemAfter({}), undefined);
    assert.equal(await problemAfter({ cdi: true, cdiSpecDirs: ['/run/cdi'] }), undefined);
  });

  it('stays as it was while the runtime is away', async () => {
    assert.match(await problemAfter({ cdi: false }, undefined), /CDI off/);
  });

  it('is asked for before a container starts if the runtime has restarted, and only then', async () => {
    const runtime = await Runtime.listen(join(scratch.dir(), 'cri.sock'));
    scratch.defer(() => runtime.stop());
    const cri = new CriClient({ endpoint: runtime.endpoint });
    scratch.defer(() => cri.close());
    const support = new CdiSupport(cri, '/run/cdi', recordingLog());
    await cri.version();

    for (const enableCDI of [true, false, true]) {
      runtime.config = { enableCDI };
      assert.equal((await support.currentProblem()) === undefined, enableCDI);
      runtime.config = { enableCDI: !enableCDI };
      assert.equal((await support.currentProblem()) === undefined, enableCDI);
      runtime.stop();
      await runtime.start();
      // Another part of the agent may be the first to reach the new runtime.
      await cri.list();
    }
  });
});
