import assert from 'node:assert/strict';
import { EventEmitter } from 'node:events';
import sinon from 'sinon';
import { evictUnfit, stuckPods } from '../../monitor/evictor.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { sampleValue } from '../samples.ts';
import { nodeInfoOf } from './cluster/node-infos.ts';
import { consumer, podObject, reportObject } from './objects.ts';
import { useSimulatedCluster } from './simulated-cluster.ts';

describe('the evictor', () => {
  const cluster = useSimulatedCluster();

  it('counts a failed eviction, records no Event, and tries the next pod', async () => {
    const { api } = cluster;
    const metadata = { ownerReferences: [{ kind: 'ReplicaSet', uid: 'o', controller: true }] };
    const pods = ['one', 'two'].map((name) =>
      api.put(podObject(name, gpu(60, 4), { nodeName: 'a', metadata })),
    );
    cluster.addNode('a', [60], (status) => {
      status.waiting = pods.map((pod) => ({ consumer: consumer(pod), reason: 'NoRoom' }));
    });
    const isEviction = ({ path }) => path.endsWith('/eviction');
    api.failWith = (request) => isEviction(request) && 429;
    await cluster.start({ eviction: { afterMs: 10, intervalMs: 10 } });
    await eventually(() =>
      assert.deepEqual(
        api.requests
          .filter(isEviction)
          .slice(0, 4)
          .map(({ path }) => path.split('/').at(-2)),
        ['one', 'two', 'one', 'two'],
      ),
    );
    const page = await cluster.metrics();
    const count = (outcome) => sampleValue(page, 'ration_monitor_evictions_total', { outcome }) ?? 0;
    assert.ok(count('failed') >= 3);
    assert.deepEqual([count('evicted'), api.events()], [0, []]);
  });
});

describe('the evictor, on a fake clock', () => {
  afterEach(() => sinon.restore());

  it('waits for the delay, and then keeps the interval between two evictions', async () => {
    const clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    const metadata = { ownerReferences: [{ kind: 'ReplicaSet', uid: 'o', controller: true }] };
    const pods = ['one', 'two'].map((name) => podObject(name, gpu(60, 4), { metadata }));
    const waiting = pods.map((pod) => ({ consumer: consumer(pod), reason: 'NoRoom' }));
    const info = nodeInfoOf({
      report: reportObject('a', [[]], (status) => (status.waiting = waiting)),
      pods,
    });
    const cluster = Object.assign(new EventEmitter(), {
      current: true,
      nodeInfo: () => info,
      nodeInfos: () => [info],
    });
    const evictedAt = [];
    const client = { request: async () => evictedAt.push(clock.now) };
    const abort = new AbortController();
    const dependencies = { client, cluster, events: { record() {} }, onOutcome() {} };
    const running = evictUnfit({ afterMs: 60_000, intervalMs: 10_000 }, dependencies, abort.signal);
    await clock.tickAsync(100_000);
    abort.abort();
    await running;
    assert.deepEqual(evictedAt, [60_000, 70_000]);
  });
});

describe('the pods that may be evicted', () => {
  it('fit no GPU, have not started, and have a controller that could put them elsewhere', () => {
    const owned = (name, kind, { phase, ...metadata } = {}) =>
      podObject(name, gpu(60, 4), {
        phase,
        metadata: { ownerReferences: [{ kind, uid: 'o', controller: true }], ...metadata },
      });
    const waiting = [
      [owned('stuck', 'ReplicaSet'), 'NoRoom'],
      [owned('large', 'Job'), 'TooLarge'],
      [owned('wrong', 'ReplicaSet'), 'InvalidCore'],
      [owned('daemon', 'DaemonSet'), 'NoRoom'],
      [owned('started', 'ReplicaSet', { phase: 'Running' }), 'NoRoom'],
      [owned('going', 'ReplicaSet', { deletionTimestamp: '2026-01-01T00:00:00Z' }), 'NoRoom'],
      [podObject('bare', gpu(60, 4)), 'NoRoom'],
    ];
    const report = reportObject(
      'a',
      [[]],
      (status) => (status.waiting = waiting.map(([pod, reason]) => ({ consumer: consumer(pod), reason }))),
    );
    const stuck = stuckPods(nodeInfoOf({ report, pods: waiting.map(([pod]) => pod) }));
    assert.deepEqual(
      stuck.map(({ pod }) => pod.name),
      ['stuck', 'large'],
    );
  });
});
