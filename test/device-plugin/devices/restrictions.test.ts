import assert from 'node:assert/strict';
import { totalmem } from 'node:os';
import { renderGpuStatus } from '../../../cli/gpu-table.ts';
import { eventually } from '../../eventually.ts';
import { samples, sampleValue } from '../../samples.ts';
import { CORE, gpu, MEMORY, MIB } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

const [PROHIBITED, EXCLUSIVE] = [2, 3];

const restricted = (node, ...reasons) =>
  eventually(async () => {
    const found = samples(await node.metrics(), 'ration_gpu_restricted');
    assert.deepEqual(
      found.map(({ labels }) => labels.reason),
      reasons,
    );
  });

describe('the GPU agent, with a GPU that reports no memory size', () => {
  const node = useSimulatedNode('1x16Gi');
  beforeEach(() => node.driver.setFault('unsized'));

  it('gives it whole, shows its use, and says how to share it', async () => {
    node.agent = await node.launch({ sampleMs: 50, headroomBytes: 256 * MIB });
    await node.agent.launched;
    await node.readiness(/^ok/);
    await node.allocatable(100, 0);
    await node.hold(await node.admit('whole', gpu(100)), 700);
    assert.match(
      (await node.eventsOf('node', 'GpuRestricted'))[0],
      /no memory size; set --integrated-gpu-memory/,
    );

    await restricted(node, 'MemoryUnknown');
    const metrics = await node.metrics();
    assert.equal(sampleValue(metrics, 'ration_gpu_memory_used_bytes'), 700 * MIB);
    assert.deepEqual(samples(metrics, 'ration_gpu_memory_capacity_bytes'), []);
    const table = renderGpuStatus(await node.status());
    assert.match(table, /memory of unknown size, 700Mi used[^]*shop\/whole +main +100% +\S+ +all +700Mi/);
    assert.match(table, /^GPU 0 is only given whole/m);
  });

  it('shares the configured size, less the headroom', async () => {
    await node.startAgent({ integratedGpuMemory: 2048 * MIB, headroomBytes: 256 * MIB });
    await node.allocatable(100, 7);
    await node.admit('one', gpu(30, 4));
    await node.admit('two', gpu(30, 3));
    await node.granted('one', 'two');
    await restricted(node);
    await node.eventsOf('node');
  });

  it('refuses a size that the node does not have', async () => {
    node.agent = await node.launch({ integratedGpuMemory: totalmem() + 1024 * MIB });
    await node.readiness(/--integrated-gpu-memory is more than the node's \d+Mi of memory/);
  });
});

describe('the GPU agent, when a compute mode bars sharing', () => {
  const node = useSimulatedNode();

  it('places shares elsewhere from the start, and gives that GPU whole', async () => {
    const [first, second] = node.driver.gpus;
    node.driver.setSettings(`mode 1 ${EXCLUSIVE}`);
    await node.startAgent({ sampleMs: 60_000, integratedGpuMemory: 1024 * MIB });
    await node.allocatable(200, 124);
    const picky = await node.admit('picky', gpu(10, 4), {
      annotations: { 'kube-ration.io/gpu-uuid': second.uuid },
    });
    const [refusal] = await node.eventsOf(picky, 'GpuShareRefused');
    assert.match(refusal, /^GpuRestricted: .*exclusive compute mode.*--compute-mode=DEFAULT/);
    assert.equal(await node.gpuOf(await node.admit('whole', gpu(100))), second.uuid);
    assert.equal(await node.gpuOf(await node.admit('share', gpu(30, 4))), first.uuid);
  });

  for (const [mode, reason, allocatable] of [
    [EXCLUSIVE, 'ExclusiveMode', [200, 124]],
    [PROHIBITED, 'ComputeProhibited', [130, 66]],
  ]) {
    it(`follows a change to ${reason} and back, and takes nothing from running pods`, async () => {
      await node.startAgent({ sampleMs: 50 });
      const { uuid } = node.driver.gpus[0];
      const annotations = { 'kube-ration.io/gpu-uuid': uuid };
      const running = await node.admit('running', gpu(30, 4), { annotations });
      await node.granted('running');

      node.driver.setSettings(`mode 0 ${mode}`);
      await restricted(node, reason);
      await node.allocatable(...allocatable);
      for (const resource of [CORE, MEMORY]) {
        const healthy = node.kubelet.devices(resource);
        assert.ok(node.kubelet.assignedTo(running, resource).every((id) => healthy.includes(id)));
      }
      assert.equal(await node.gpuOf(running), uuid);
      assert.match((await node.eventsOf(running, 'GpuShareGranted', 'GpuRestricted'))[1], /keeps its GPU/);
      const { healthy, coreFree, memoryFreeBytes } = (await node.status()).gpus[0];
      assert.deepEqual([healthy, coreFree, memoryFreeBytes], [true, 0, 0]);
      const late = await node.admit('late', gpu(30, 4), { annotations });
      await assert.rejects(node.kubelet.start(late), /GpuRestricted/);

      node.driver.setSettings();
      await node.granted('running', 'late');
      // The IDs that made up for the refused pod stay for a while.
      await node.allocatable(230, 128);
      await node.eventsOf('node', 'GpuRestricted', 'GpuUnrestricted');
    });
  }
});
