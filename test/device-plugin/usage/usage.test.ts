import assert from 'node:assert/strict';
import sinon from 'sinon';
import { drawBar } from '../../../cli/gpu-bar.ts';
import { renderGpuStatus } from '../../../cli/gpu-table.ts';
import { usageReader } from '../../../device-plugin/usage/usage.ts';
import { UtilizationMeter } from '../../../device-plugin/usage/utilization-meter.ts';
import { eventually } from '../../eventually.ts';
import { holdCommand } from '../../fake-driver/build.ts';
import { sampleValue } from '../../samples.ts';
import { gpu, MIB, UNIT } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

/**
 * A driver and a /proc that go through `moments`, one at each sample. A moment is `{ pid: [container, busy] }` for
 * the processes on the GPU; one with no container is not in /proc.
 */
function through(...moments) {
  let now;
  const sample = async () => {
    now = moments.shift();
    const entries = Object.entries(now).map(([pid, [, percent = 0]]) => ({ pid: Number(pid), percent }));
    return [
      {
        uuid: 'GPU-a',
        usedBytes: 9,
        utilizationPercent: entries.reduce((sum, { percent }) => sum + percent, 0),
        processes: entries.map(({ pid }) => ({ pid, memoryBytes: 1 })),
        busy: entries,
      },
    ];
  };
  const containersOf = async (pids) =>
    new Map(
      pids
        .filter((pid) => now[pid][0])
        .map((pid) => [pid, { id: now[pid][0], podUid: 'pod', name: now[pid][0] }]),
    );
  return [{ sample }, { containersOf }];
}

describe('GPU usage', () => {
  const read = async (...moments) => (await usageReader(...through(...moments))())('GPU-a');
  const owners = ({ processes }) => processes.map(({ pid, container }) => `${pid} ${container.name}`);

  it('charges nobody for a pid that left the GPU, or came, while cgroups were being read', async () => {
    assert.deepEqual(owners(await read({ 7: ['a'], 8: ['b'] }, { 8: ['b'], 9: ['c'] })), ['8 b']);
  });

  it('charges nobody for a pid that exited while NVML still lists it', async () => {
    assert.deepEqual(owners(await read({ 7: ['a'] }, { 7: [] })), []);
  });

  it("charges nobody for a pid that went to another container's GPU process between two reads", async () => {
    assert.deepEqual(owners(await read({ 7: ['a'], 8: ['b'] }, { 7: ['c'], 8: ['b'] })), ['8 b']);
  });

  it("is unknown, not zero, when the node's pids are hidden from the agent", async () => {
    assert.match((await read({ 7: [] }, { 7: [] })).error, /hostPID/);
  });

  it("keeps the GPU's own figures while the runtime is away", async () => {
    const [driver] = through({ 7: ['a'] });
    const usage = await usageReader(driver, { containersOf: () => Promise.reject(new Error('away')) })();
    assert.deepEqual([usage('GPU-a').error, usage('GPU-a').reading.usedBytes], ['away', 9]);
  });
});

describe('GPU utilisation', () => {
  async function after(...moments) {
    const meter = new UtilizationMeter(...through(...moments));
    for (let count = 0; count < moments.length; count++) await meter.measure();
    return { meter, of: (name) => meter.ofContainer('GPU-a', 'pod', name) };
  }

  it("is unknown until a period has passed, and then the sum of a container's processes", async () => {
    const moment = { 7: ['a', 20], 8: ['a', 30], 9: ['b', 5] };
    assert.equal((await after(moment)).of('a'), null);
    const { of } = await after(moment, moment);
    assert.deepEqual(['a', 'b', 'idle'].map(of), [50, 5, 0]);
  });

  it('is averaged over the last six periods', async () => {
    const { of, meter } = await after(
      ...[100, 100, 20, 80, 20, 80, 20, 80].map((busy) => ({ 7: ['a', busy] })),
    );
    assert.deepEqual([of('a'), meter.ofGpu('GPU-a')], [50, 50]);
  });

  it('charges nobody for the period in which a pid changed hands', async () => {
    const { of } = await after({ 7: ['a', 90] }, { 7: ['b', 90] }, { 7: ['b', 10] });
    assert.deepEqual(['a', 'b'].map(of), [0, 5]);
  });

  it('counts a container that starts a new process in each period', async () => {
    const { of } = await after({ 7: ['a', 100] }, { 8: ['a', 100] }, { 9: ['a', 100] });
    assert.equal(of('a'), 100);
  });

  it('counts a process for the period in which it ends', async () => {
    const { of } = await after({ 7: ['a', 60] }, { 7: [undefined, 60] });
    assert.equal(of('a'), 60);
  });

  it('lists processes within a period once some have been too short to see, and counts those', async () => {
    // Each period has one process, which is on the GPU for the middle half of it.
    const clock = sinon.useFakeTimers({ now: 0, toFake: ['Date'] });
    const running = () => (Math.abs((Date.now() % 100) - 50) < 25 ? [1 + Math.floor(Date.now() / 100)] : []);
    const sample = async (sinceMs) => {
      const busy = sinceMs === undefined ? null : [{ pid: 1 + sinceMs / 100, percent: 50 }];
      return [{ uuid: 'GPU-a', utilizationPercent: 50, processes: running().map((pid) => ({ pid })), busy }];
    };
    const containersOf = async (pids) =>
      new Map(pids.map((pid) => [pid, { id: 'a', podUid: 'pod', name: 'a' }]));
    const abort = new AbortController();
    const sleep = async (ms) => (clock.tick(ms) >= 2000 ? abort.abort() : undefined);
    const meter = new UtilizationMeter({ sample }, { containersOf });
    await meter.run(100, abort.signal, sleep).finally(() => clock.restore());
    assert.equal(meter.ofContainer('GPU-a', 'pod', 'a'), 50);
  });

  it('is unknown again once NVML fails', async () => {
    const { of, meter } = await after({ 7: ['a', 90] }, { 7: ['a', 90] }, undefined);
    assert.deepEqual([of('a'), meter.ofGpu('GPU-a')], [null, null]);
  });
});

describe('the bar of a GPU', () => {
  it('has a letter for the smallest share, and keeps its width', () => {
    assert.equal(drawBar([1, 1, 48], 100, true), `[ab${'c'.repeat(18)}${'.'.repeat(20)}]`);
    assert.equal(drawBar(Array(100).fill(1), 100, true).length, 42);
  });
});

describe("the GPU agent's report of usage", () => {
  const node = useSimulatedNode();
  beforeEach(() => node.startAgent({ sampleMs: 50 }));

  it('has the figures of each container and each GPU, and draws the GPU with its containers', async () => {
    await node.hold(await node.admit('one', gpu(30, 8), { init: [{ limits: gpu(20, 8) }] }), 1000, 25);
    const { pid } = await node.hold(await node.admit('two', gpu(50, 16)), 3000, 45);
    const { uuid } = node.driver.gpus[0];
    const expected = {
      healthy: 1,
      core_free_percent: 20,
      memory_free_bytes: (16 * 1024 - 480) * MIB - 24 * UNIT,
      utilization_percent: 70,
      temperature_celsius: 65,
      power_watts: 490.5,
      unshared_processes: 0,
    };
    await eventually(async () => {
      const page = await node.metrics();
      for (const [name, value] of Object.entries(expected))
        assert.equal(sampleValue(page, `ration_gpu_${name}`, { gpu: uuid }), value, name);
      const busy = (pod) =>
        sampleValue(page, 'ration_gpu_container_utilization_percent', { pod, container: 'main' });
      assert.deepEqual(['one', 'two'].map(busy), [25, 45]);
    });

    const drawn = renderGpuStatus(await node.status());
    assert.match(drawn, /^GPU 0 +GPU-\S+ +Fake GPU 16GB +healthy +65°C +491W$/m);
    assert.match(
      drawn,
      /core +\[a{12}b{20}\.{8}\] 80% granted, 20% free, 70% busy\n +memory \[a{5}b{10}\.{25}\] 6144Mi granted/,
    );
    assert.match(drawn, new RegExp(`^ +b +shop/two +main +50% +45% +4096Mi +3000Mi +${pid}$`, 'm'));
    await node.eventsOf('node');
  });

  it('names each GPU process that has no share, and records one Event on the node', async () => {
    const { run } = await node.kubelet.start(await node.admit('tenant', gpu(10, 4)));
    const [inPod, onNode] = [await run(holdCommand(64)), await run(holdCommand(32))];
    const intruder = node.create('intruder', {});
    node.tree.container(node.runtime, intruder, 'main', [inPod.pid]);
    await node.eventsOf('node', 'GpuUsedWithoutShare');
    node.tree.process(onNode.pid, '/system.slice/display.service');
    const told = await node.eventsOf('node', 'GpuUsedWithoutShare', 'GpuUsedWithoutShare');
    assert.match(
      told[0],
      RegExp(`^process \\d+, in the pod with UID ${intruder.metadata.uid}, holds 64 MiB of GPU-`),
    );
    assert.match(told[1], /which is in no pod, holds 32 MiB/);

    const status = await node.status();
    const [{ tenants, strangers, uuid }] = status.gpus;
    assert.deepEqual(tenants[0].pids, []);
    assert.deepEqual(
      strangers.sort((a, b) => b.memoryUsedBytes - a.memoryUsedBytes),
      [
        { pid: inPod.pid, memoryUsedBytes: 64 * MIB, namespace: 'shop', pod: 'intruder', container: 'main' },
        { pid: onNode.pid, memoryUsedBytes: 32 * MIB },
      ],
    );
    assert.equal(
      sampleValue(await node.metrics(), 'ration_gpu_unshared_memory_used_bytes', { gpu: uuid }),
      96 * MIB,
    );
    assert.match(renderGpuStatus(status), /! +\(no pod\)/);
  });
});
