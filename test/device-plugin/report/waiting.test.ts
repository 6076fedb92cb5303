import assert from 'node:assert/strict';
import { nodePod } from '../../../device-plugin/allocations/pod-cache.ts';
import { NO_DRIVER_FAULT } from '../../../device-plugin/devices/devices.ts';
import { STUCK_REASON } from '../../../device-plugin/devices/nvml-deadlines.ts';
import { isWaiting } from '../../../device-plugin/report/waiting.ts';

const RUNNING = { running: {} };
const exited = (exitCode) => ({ terminated: { exitCode } });

/** A pod whose container `first` has the GPU with `fault`, and whose other container runs on a healthy one. */
function waits(fault, state, { restartPolicy = 'Always', role = 'app', reason = 'GpuUnhealthy' } = {}) {
  const [first, second] = [
    { name: 'first', state },
    { name: 'second', state: RUNNING },
  ];
  const [inits, apps] = role === 'init' ? [[first], [second]] : [[], [first, second]];
  const pod = nodePod.parse({
    metadata: { uid: 'u', name: 'pod' },
    spec: { restartPolicy, initContainers: inits, containers: apps },
    status: { initContainerStatuses: inits, containerStatuses: apps },
  });
  const allocations = ['first', 'second'].map((name) => ({
    consumers: [{ container: name }],
    grants: [{ uuid: name }],
  }));
  return isWaiting({ allocations, condition: { reason } }, pod, [
    { uuid: 'first', fault },
    { uuid: 'second' },
  ]);
}

describe('a placed pod counts as waiting', () => {
  it('if its container lives on a failed GPU, or cannot leave one', () => {
    assert.deepEqual([waits('Xid 79', RUNNING), waits('Xid 79', exited(0))], [true, true]);
    assert.equal(waits('Xid 79', exited(1), { restartPolicy: 'OnFailure' }), true);
  });

  it('not for a container that has completed', () => {
    assert.equal(waits('Xid 79', exited(0), { restartPolicy: 'OnFailure' }), false);
    assert.equal(waits('Xid 79', exited(1), { restartPolicy: 'Never' }), false);
    assert.equal(waits('Xid 79', exited(0), { role: 'init' }), false);
  });

  for (const [fault, reason] of [
    [`${STUCK_REASON}: NVML has crashed`, 'GpuUnhealthy'],
    [NO_DRIVER_FAULT, 'NoDriver'],
  ])
    it(`only once its container has stopped, if ${fault}`, () => {
      assert.deepEqual(
        [waits(fault, RUNNING, { reason }), waits(fault, exited(1), { reason })],
        [false, true],
      );
    });
});
