import assert from 'node:assert/strict';
import { HOLD_MS, holdMsFor } from '../../../device-plugin/allocations/coming-room.ts';
import { gpu } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

describe("kubelet's call for a pod that waits for room", () => {
  const node = useSimulatedNode();
  const terminate = (pod) =>
    node.api.update(pod, ({ metadata }) => {
      metadata.deletionTimestamp = new Date(Date.now() + 10_000).toISOString();
    });
  let leaving, small, waiting;

  beforeEach(async () => {
    await node.startAgent();
    leaving = await node.admit('leaving', gpu(60, 4));
    await node.admit('staying', gpu(60, 4));
    small = await node.admit('small', gpu(5, 4));
    await node.granted('leaving', 'staying', 'small');
  });

  /** The pod cache has seen all earlier changes once it has seen this pod. */
  async function admitWaiting() {
    waiting = await node.admit('waiting', gpu(60, 4));
    await node.eventsOf(waiting, 'GpuShareRefused');
  }

  it('is held while a terminating pod has that room, and others start meanwhile', async () => {
    terminate(leaving);
    await admitWaiting();
    const held = node.gpuOf(waiting);
    await node.gpuOf(await node.admit('other', gpu(5, 4)));
    node.api.remove(leaving);
    assert.equal(await held, node.driver.gpus[0].uuid);
  });

  it('is held too for a container that is to leave a failed GPU', async () => {
    const staying = node.api.get({ kind: 'Pod', metadata: { name: 'staying', namespace: 'shop' } });
    terminate(leaving);
    node.driver.raiseXid(1, 48);
    await node.eventsOf(staying, 'GpuShareGranted', 'GpuUnhealthy');
    const held = node.gpuOf(staying);
    await node.gpuOf(small);
    node.api.remove(leaving);
    assert.equal(await held, node.driver.gpus[0].uuid);
  });

  it('is refused at once if the terminating pods leave too little', async () => {
    terminate(small);
    await admitWaiting();
    await assert.rejects(node.kubelet.start(waiting), /NoRoom/);
  });

  it('ends when the pod itself is deleted', async () => {
    terminate(leaving);
    await admitWaiting();
    const held = assert.rejects(node.kubelet.start(waiting), /NoRoom/);
    await node.gpuOf(small);
    terminate(waiting);
    await held;
  });
});

describe('the hold on that call', () => {
  it('is bounded, and is on at the end of any grace period', () => {
    for (let graceMs = 0; graceMs <= 300_000; graceMs += 500) {
      for (const retryMs of [11_000, 15_000]) {
        let calledAt = 0;
        const endOfHold = () => calledAt + holdMsFor(graceMs - calledAt);
        for (; endOfHold() < graceMs; calledAt = endOfHold() + retryMs)
          assert.ok(holdMsFor(graceMs - calledAt) > 0 && holdMsFor(graceMs - calledAt) <= HOLD_MS);
        assert.ok(calledAt <= graceMs, `kubelet calls at ${calledAt} ms for room at ${graceMs}`);
      }
    }
  });
});
