import assert from 'node:assert/strict';
import { eventually } from '../../eventually.ts';
import { holdCommand } from '../../fake-driver/build.ts';
import { gpu, UNIT } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

describe('the GPU agent beside memory that it has not given out', () => {
  const node = useSimulatedNode();
  const onFirst = () => ({ annotations: { 'kube-ration.io/gpu-uuid': node.driver.gpus[0].uuid } });

  it('places a pod by what is in use at that moment, before any period has shown it', async () => {
    await node.startAgent({ sampleMs: 60_000 });
    const { run } = await node.kubelet.start(await node.admit('small', gpu(10, 4)));
    const stranger = await run(holdCommand(12_000));
    node.tree.process(stranger.pid, '/system.slice/other.service');
    assert.equal(await node.gpuOf(await node.admit('first', gpu(50, 40))), node.driver.gpus[1].uuid);

    const second = await node.admit('second', gpu(50, 40));
    await assert.rejects(node.kubelet.start(second), /NoRoom.*memory 11; \d+ MiB in use outside any share/);
    await stranger.stop();
    await node.granted('small', 'first', 'second');
  });

  it('places a pod on free memory if it can, and else ends the overuse that has taken its room', async () => {
    await node.startAgent({ sampleMs: 50 });
    const greedy = await node.admit('greedy', gpu(10, 4));
    await node.hold(greedy, 14_000);
    // 2 GiB could be overhead, of which 128 are overlooked. The rest can be had.
    await eventually(async () =>
      assert.equal((await node.status()).gpus[0].memoryFreeBytes, (62 - 4 - 8) * UNIT),
    );
    assert.equal(await node.gpuOf(await node.admit('first', gpu(50, 40))), node.driver.gpus[1].uuid);
    await node.eventsOf(greedy, 'GpuShareGranted');

    const second = await node.admit('second', gpu(50, 40), onFirst());
    await node.eventsOf(greedy, 'GpuShareGranted', 'GpuProcessKilled');
    const { message } = await eventually(
      () => node.api.events(second).find(({ reason }) => reason === 'GpuMemoryReclaimed') ?? assert.fail(),
    );
    assert.match(message, /freed 14000 MiB/);
    assert.doesNotMatch(message, /greedy|shop/);
    await node.hold(second, 40 * 256);
  });

  it('with `report`, ends nothing, places no pod on overused memory, and warns the neighbour', async () => {
    await node.startAgent({ sampleMs: 50, onOveruse: 'report' });
    const [greedy, calm] = [await node.admit('greedy', gpu(10, 4)), await node.admit('calm', gpu(10, 20))];
    await node.hold(greedy, 14_000);
    await node.eventsOf(calm, 'GpuShareGranted', 'GpuMemoryUnavailable');
    await assert.rejects(node.kubelet.start(await node.admit('new', gpu(10, 4), onFirst())), /NoRoom/);
    await node.granted('greedy');
    await node.kubelet.start(calm);
    await node.eventsOf(greedy, 'GpuShareGranted');
  });
});
