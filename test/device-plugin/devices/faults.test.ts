import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { renderGpuStatus } from '../../../cli/gpu-table.ts';
import { eventually } from '../../eventually.ts';
import { sampleValue } from '../../samples.ts';
import { writeTree } from '../../scratch.ts';
import { CORE, gpu, MEMORY, MIB } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

const QUICK = { sampleMs: 50, recoveryMs: 200 };

describe('the GPU agent when a GPU fails', () => {
  const node = useSimulatedNode();
  let affected, unaffected;

  async function start(options) {
    await node.startAgent(options);
    [affected, unaffected] = [
      await node.admit('affected', gpu(60, 8)),
      await node.admit('unaffected', gpu(60, 8)),
    ];
    await node.granted('affected', 'unaffected');
  }

  async function expectFirstWithdrawn() {
    await node.allocatable(100, 62);
    for (const resource of [CORE, MEMORY]) {
      const [healthy, unhealthy] = [node.kubelet.devices(resource), node.kubelet.unhealthy(resource)];
      assert.ok(node.kubelet.assignedTo(affected, resource).every((id) => unhealthy.includes(id)));
      assert.ok(node.kubelet.assignedTo(unaffected, resource).every((id) => healthy.includes(id)));
    }
  }

  it('shows that it cannot save the fault, tries again, and restores a deleted file', async () => {
    await node.startAgent({ sampleMs: 50 });
    const file = join(node.stateDir, 'gpu/health.json');
    const obstacle = join(node.stateDir, 'gpu/.health.json.tmp');
    const isSaved = () => eventually(() => assert.match(readFileSync(file, 'utf8'), /Xid 48/));
    await eventually(() => readFileSync(file));
    mkdirSync(obstacle);
    node.driver.raiseXid(0, 48);
    await node.readiness(/^health: cannot save .*health.json: EISDIR/);
    await node.eventsOf('node', 'GpuUnhealthy', 'GpuStateWriteFailed');
    assert.equal(
      sampleValue(await node.metrics(), 'ration_gpu_state_write_failing', { file: 'health.json' }),
      1,
    );

    rmSync(obstacle, { recursive: true });
    await isSaved();
    await node.readiness(/^ok/);
    rmSync(file);
    await isSaved();
  });

  it('marks it unhealthy at a real Xid, warns the node and its pods, and places new pods elsewhere', async () => {
    await start();
    const [first, second] = node.driver.gpus;
    node.driver.raiseXid(1, 31);
    node.driver.raiseXid(0, 48);
    await expectFirstWithdrawn();

    assert.match(
      (await node.eventsOf('node', 'GpuUnhealthy'))[0],
      /^GPU 0 \(GPU-.*\) is unhealthy: .*Xid 48/,
    );
    assert.match(
      (await node.eventsOf(affected, 'GpuShareGranted', 'GpuUnhealthy'))[1],
      /unhealthy: .*Xid 48/,
    );
    await node.eventsOf(unaffected, 'GpuShareGranted');
    await assert.rejects(node.kubelet.start(affected), /GpuUnhealthy/);
    assert.equal(await node.gpuOf(unaffected), second.uuid);
    assert.equal(await node.gpuOf(await node.admit('new', gpu(40, 4))), second.uuid);

    const metrics = await node.metrics();
    assert.equal(sampleValue(metrics, 'ration_gpu_healthy', { gpu: first.uuid }), 0);
    assert.equal(sampleValue(metrics, 'ration_gpu_healthy', { gpu: second.uuid }), 1);
    assert.equal(sampleValue(metrics, 'ration_gpu_core_free_percent', { gpu: first.uuid }), 0);
    assert.equal(sampleValue(metrics, 'ration_gpu_xid_errors_total', { gpu: second.uuid, xid: '31' }), 1);
    assert.match(
      renderGpuStatus(await node.status()),
      /UNHEALTHY: the driver reported Xid 48.*\n +core +\[a+-+\]/,
    );
    await node.readiness(/^ok/);

    node.api.remove(affected);
    await node.granted('unaffected', 'new');
    await node.allocatable(100, 62);
  });

  for (const [fault, reason] of [
    ['lost', /GPU is lost/],
    ['reset', /asks for it to be reset/],
    ['hang 0', /does not answer NVML/],
  ]) {
    it(`marks it unhealthy for as long as it is "${fault}", meters the other, and returns it by itself`, async () => {
      await start({ ...QUICK, nvmlTimeoutMs: 3000 });
      await node.hold(unaffected, 100);
      node.driver.setFault(fault);
      // Both pods keep their IDs while a GPU is only silent.
      await (fault === 'hang 0' ? node.allocatable(120, 62) : expectFirstWithdrawn());
      await eventually(async () => {
        const used = sampleValue(await node.metrics(), 'ration_gpu_container_memory_used_bytes', {
          pod: 'unaffected',
        });
        assert.equal(used, 100 * MIB);
      });
      await node.eventsOf(affected, 'GpuShareGranted', 'GpuUnhealthy');

      node.driver.setFault();
      await node.allocatable(200, 124);
      assert.match((await node.eventsOf('node', 'GpuUnhealthy', 'GpuRecovered'))[0], reason);
      await node.eventsOf(affected, 'GpuShareGranted', 'GpuUnhealthy', 'GpuRecovered');
      assert.equal(await node.gpuOf(affected), node.driver.gpus[0].uuid);
    });
  }

  for (const faults of [['hang'], ['crash'], ['unknown 0', 'unknown 1']]) {
    it(`marks all GPUs unhealthy while they are "${faults}", spares their pods' IDs, and returns them as they answer`, async () => {
      await start({ sampleMs: 50, nvmlTimeoutMs: 2000 });
      node.driver.setFault(...faults);
      await node.eventsOf('node', 'GpuUnhealthy', 'GpuUnhealthy');
      await node.allocatable(120, 16);
      const held = [affected, unaffected].flatMap((pod) => node.kubelet.assignedTo(pod, CORE));
      assert.deepEqual(node.kubelet.devices(CORE).toSorted(), held.sort());
      await node.eventsOf(unaffected, 'GpuShareGranted', 'GpuUnhealthy');
      await assert.rejects(node.kubelet.start(unaffected), /GpuUnhealthy.*does not answer NVML/);

      node.driver.setFault();
      await node.allocatable(200, 124);
      await node.eventsOf(unaffected, 'GpuShareGranted', 'GpuUnhealthy', 'GpuRecovered');
    });
  }

  it('lists the same to a new kubelet while NVML hangs', async () => {
    await start({ sampleMs: 50, nvmlTimeoutMs: 60_000 });
    node.driver.raiseXid(0, 79);
    await expectFirstWithdrawn();
    node.driver.setFault('hang');
    await node.kubelet.restart();
    await expectFirstWithdrawn();
  });

  it('remembers the fault across its own restart, but not across a reboot', async () => {
    const boot = (id) => writeTree(node.tree.procRoot, { 'sys/kernel/random/boot_id': id });
    boot('first');
    await start();
    node.driver.raiseXid(0, 48);
    await expectFirstWithdrawn();
    await node.agent.stop();
    await node.startAgent();
    await expectFirstWithdrawn();
    await node.eventsOf('node', 'GpuUnhealthy');

    await node.agent.stop();
    boot('second');
    await node.startAgent();
    await node.allocatable(200, 124);
  });

  it('keeps a GPU that fails again out for longer, across its own restart', async () => {
    const reasons = [];
    for (const seconds of ['0.2', '0.4', '0.8']) {
      await node.startAgent(QUICK);
      node.driver.raiseXid(0, 48);
      reasons.push('GpuUnhealthy', 'GpuRecovered');
      const messages = await node.eventsOf('node', ...reasons);
      assert.ok(messages.at(-2).includes(`once it has probed healthy for ${seconds} s`), messages.at(-2));
      await node.agent.stop();
    }
  });

  it('knows a GPU that was lost while it was down, and takes it back when NVML finds it again', async () => {
    await start();
    await node.agent.stop();
    node.driver.setFault('lost');
    await node.startAgent(QUICK);
    await expectFirstWithdrawn();
    const { gpus, leftOut } = await node.status();
    assert.deepEqual([gpus.map(({ healthy }) => healthy), leftOut], [[false, true], []]);
    assert.equal(sampleValue(await node.metrics(), 'ration_gpu_present', { gpu: gpus[0].uuid }), 0);
    node.driver.setFault();
    await node.allocatable(200, 124);
    assert.equal(await node.gpuOf(affected), node.driver.gpus[0].uuid);
  });

  it('marks the only GPU of a node unhealthy', async () => {
    await node.startAgent({ ...QUICK, gpus: [0] });
    node.driver.setFault('lost');
    await eventually(() => assert.equal(node.kubelet.unhealthy(CORE).length, 100));
    node.driver.setFault();
    await node.allocatable(100, 62);
  });

  it('warns the pod on an only GPU that was lost while it was down', async () => {
    await node.startAgent({ gpus: [0] });
    const pod = await node.admit('pod', gpu(30, 4));
    await node.eventsOf(pod, 'GpuShareGranted');
    await node.agent.stop();
    node.driver.setFault('lost 0');
    node.agent = await node.launch({ ...QUICK, gpus: [0] });
    await node.eventsOf(pod, 'GpuShareGranted', 'GpuUnhealthy');
    await eventually(() => assert.equal(node.kubelet.unhealthy(CORE).length, 100));
    node.driver.setFault();
    await node.granted('pod');
  });

  for (const faults of [['hang'], ['unknown 0', 'unknown 1']]) {
    it(`finds all GPUs unhealthy when it starts while they are "${faults}"`, async () => {
      await start();
      await node.agent.stop();
      node.driver.setFault(...faults);
      node.agent = await node.launch({ sampleMs: 50, nvmlTimeoutMs: 1000 });
      await node.eventsOf(unaffected, 'GpuShareGranted', 'GpuUnhealthy');
      assert.deepEqual(
        (await node.status()).gpus.map(({ healthy }) => healthy),
        [false, false],
      );
      await node.allocatable(120, 16);
      node.driver.setFault();
      await node.allocatable(200, 124);
      assert.equal(await node.gpuOf(unaffected), node.driver.gpus[1].uuid);
    });
  }

  it('replaces a health file that is corrupt', async () => {
    writeTree(node.stateDir, { 'gpu/health.json': 'garbage' });
    const path = join(node.stateDir, 'gpu/health.json');
    await node.startAgent();
    await eventually(() => assert.match(readFileSync(path, 'utf8'), /"gpu-health"/));
  });
});
