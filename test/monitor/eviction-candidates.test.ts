import assert from 'node:assert/strict';
import { evictionCandidates } from '../../monitor/eviction-candidates.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { nodeInfoOf } from './cluster/node-infos.ts';
import { consumer, podObject, reportObject, share } from './objects.ts';

const owned = (name, kind, { phase, ...metadata } = {}) =>
  podObject(name, gpu(10, 4), {
    phase,
    metadata: { ownerReferences: kind && [{ kind, uid: 'o', controller: true }], ...metadata },
  });
const running = (name, kind) => owned(name, kind, { phase: 'Running' });
const TERMINATING = { deletionTimestamp: '2026-01-01T00:00:00Z' };

/** `gpus` has each GPU's pods, and `waiting` pairs of a pod and a reason. */
function candidates({ gpus = [[]], waiting = [], draining = [], node }) {
  const allocations = gpus.map((pods) => pods.map((pod) => share(pod, 10)));
  const report = reportObject('a', allocations, (status) => {
    status.waiting = waiting.map(([pod, reason]) => ({ consumer: consumer(pod), reason }));
    for (const each of status.zones.flatMap((zone) => zone.gpus))
      each.draining = draining.includes(each.index);
  });
  return evictionCandidates(
    nodeInfoOf({ node, report, pods: [...gpus.flat(), ...waiting.map(([pod]) => pod)] }),
  ).map(({ pod, cause, replaceable }) => `${pod.name} ${cause}${replaceable ? '' : ', kept'}`);
}

describe('the pods that may be evicted', () => {
  it('fit no GPU, have not started, and have a controller that could put them elsewhere', () => {
    const waiting = [
      [owned('stuck', 'ReplicaSet'), 'NoRoom'],
      [owned('large', 'Job'), 'TooLarge'],
      [owned('wrong', 'ReplicaSet'), 'InvalidCore'],
      [owned('daemon', 'DaemonSet'), 'NoRoom'],
      [running('started', 'ReplicaSet'), 'NoRoom'],
      [owned('going', 'ReplicaSet', TERMINATING), 'NoRoom'],
      [owned('bare'), 'NoRoom'],
    ];
    assert.deepEqual(candidates({ waiting }), ['stuck unfit', 'large unfit']);
  });

  it('cannot start for want of a driver, and could on another node', () => {
    const waiting = ['DaemonSet', 'ReplicaSet'].map((kind) => [running(kind, kind), 'NoDriver']);
    assert.deepEqual(candidates({ waiting }), ['ReplicaSet unfit']);
  });

  it('are left on a failed GPU, whether they run or not', () => {
    const waiting = [
      [running('alive', 'ReplicaSet'), 'GpuUnhealthy'],
      [owned('unstarted', 'StatefulSet'), 'GpuMissing'],
      [running('daemon', 'DaemonSet'), 'GpuMissing'],
      [running('bare'), 'GpuUnhealthy'],
      [running('static', 'Node'), 'GpuUnhealthy'],
      [owned('going', 'ReplicaSet', TERMINATING), 'GpuUnhealthy'],
    ];
    assert.deepEqual(candidates({ gpus: [waiting.map(([pod]) => pod), [running('well', 'Job')]], waiting }), [
      ...['alive failed', 'unstarted failed', 'daemon failed', 'bare failed, kept', 'static failed, kept'],
    ]);
  });

  it("include no DaemonSet's pod without a GPU, whose replacement would wait in the same way", () => {
    const waiting = ['DaemonSet', 'ReplicaSet'].map((kind) => [owned(kind, kind), 'GpuUnhealthy']);
    assert.deepEqual(candidates({ waiting }), ['ReplicaSet failed']);
  });

  it("hold a GPU on a cordoned node whose driver NVIDIA's operator is replacing", () => {
    const gpus = [[running('share', 'Job'), running('daemon', 'DaemonSet'), running('bare')]];
    const during = (state, unschedulable = true) => {
      const labels = { 'nvidia.com/gpu-driver-upgrade-state': state };
      return candidates({ gpus, node: { metadata: { labels }, spec: { unschedulable } } });
    };
    for (const state of ['pod-restart-required', 'upgrade-failed'])
      assert.deepEqual(
        [during(state), during(state, false)],
        [['share upgrading', 'bare upgrading, kept'], []],
      );
    for (const state of ['upgrade-required', 'wait-for-jobs-required', 'upgrade-done'])
      assert.deepEqual(during(state), []);
  });

  it('are on a draining GPU, and count once however many of their GPUs drain or have failed', () => {
    const wide = running('wide', 'Job');
    const gpus = [[wide, running('daemon', 'DaemonSet')], [wide, running('bare')], [running('other', 'Job')]];
    assert.deepEqual(candidates({ gpus, draining: [0, 1], waiting: [[wide, 'GpuUnhealthy']] }), [
      ...['wide draining', 'daemon draining', 'bare draining, kept'],
    ]);
  });
});
