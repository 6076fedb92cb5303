import assert from 'node:assert/strict';
import { EventEmitter } from 'node:events';
import sinon from 'sinon';
import { evictPods } from '../../monitor/evictor.ts';
import { KubeApiError } from '../../shared/kube/index.ts';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { recordingLog } from '../fakes/agent-service.ts';
import { sampleValue } from '../samples.ts';
import { nodeInfoOf } from './cluster/node-infos.ts';
import { consumer, podObject, reportObject, share } from './objects.ts';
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
  const BUDGET = new KubeApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.");
  let clock, abort, running, info, attempts, events, errors;
  let pods;
  const cluster = Object.assign(new EventEmitter(), {
    current: true,
    nodeInfo: () => info,
    nodeInfos: () => (info ? [info] : []),
  });

  /** Gives the node these pods, by name: on GPU 0, which has failed, on GPU 1, which drains, or on none. */
  function set({ failed = [], draining = [], unfit = [], node }) {
    const ownerReferences = [{ kind: 'ReplicaSet', uid: 'o', controller: true }];
    const pod = (name) =>
      (pods[name] ??= podObject(name, gpu(10, 4), {
        nodeName: 'a',
        metadata: name === 'bare' ? {} : { ownerReferences },
      }));
    const waits = (reason) => (name) => ({ consumer: consumer(pod(name)), reason });
    const gpus = [failed, draining].map((names) => names.map((name) => share(pod(name), 10)));
    const report = reportObject('a', gpus, (status) => {
      status.waiting = [...unfit.map(waits('NoRoom')), ...failed.map(waits('GpuUnhealthy'))];
      status.zones[1].gpus[0].draining = true;
    });
    info = nodeInfoOf({ node, report, pods: Object.values(pods) });
    cluster.emit('node', 'a');
  }

  function start(options) {
    async function request(_method, _path, { body: { metadata } }) {
      attempts.push(`${metadata.name} at ${clock.now / 1000}`);
      if (errors[metadata.name]) throw errors[metadata.name];
    }
    const record = ({ name }, { reason, message }) => events.push(`${name} ${reason}: ${message}`);
    running = evictPods(
      { afterMs: 300_000, intervalMs: 60_000, ...options },
      { client: { request }, cluster, events: { record }, onOutcome() {}, log: recordingLog() },
      abort.signal,
    );
  }

  beforeEach(() => {
    clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    [abort, info, pods, attempts, events, errors] = [new AbortController(), undefined, {}, [], [], {}];
  });
  afterEach(async () => {
    abort.abort();
    await running;
    sinon.restore();
  });

  it('waits for the delay, and then keeps the interval between two evictions', async () => {
    set({ unfit: ['one', 'two'] });
    start({ afterMs: 60_000, intervalMs: 10_000 });
    await clock.tickAsync(100_000);
    assert.deepEqual(attempts, ['one at 60', 'two at 70']);
  });

  it("keeps a budget's Retry-After to its pod, and an overloaded server's to all", async () => {
    errors.one = new KubeApiError(429, BUDGET.message, 20_000);
    errors.two = new KubeApiError(429, 'Too many requests', 5000);
    set({ draining: ['one', 'two', 'three'] });
    start({ intervalMs: 2000 });
    await clock.tickAsync(6500);
    delete errors.two;
    await clock.tickAsync(15_000);
    assert.deepEqual(attempts, ['one at 0', 'two at 1', 'three at 6', 'two at 8', 'one at 20']);
  });

  it("evicts for a driver upgrade only once the driver's restart has been stuck for the long delay, and then without the interval", async () => {
    const labels = { 'nvidia.com/gpu-driver-upgrade-state': 'pod-restart-required' };
    set({ failed: ['one', 'two'], node: { metadata: { labels }, spec: { unschedulable: true } } });
    info.report.waiting = [];
    start();
    await clock.tickAsync(400_000);
    assert.deepEqual(attempts, ['one at 300', 'two at 301']);
    assert.match(
      events[0],
      /^one GpuShareEvicted: .* GPU Operator has tried to replace the driver for 300 s$/,
    );
  });

  it('begins a drain at once, and puts a pod on a failed GPU ahead of the rest of it', async () => {
    start();
    await clock.tickAsync(4500);
    set({ draining: ['one', 'two'], failed: ['dead'] });
    await clock.tickAsync(200_000);
    assert.deepEqual(attempts, ['one at 5', 'dead at 65', 'two at 125']);
    assert.deepEqual(events.slice(0, 2), [
      'one GpuShareEvicted: evicted: it is on GPU 1 of node a, which is being drained',
      'dead GpuShareEvicted: evicted: its GPU on node a has failed, and it could not be moved for 30 s (GpuUnhealthy)',
    ]);
  });

  for (const [options, second] of [
    [{}, 30],
    [{ afterMs: 5000 }, 5],
    [{ failedAfterMs: 400_000 }, 400],
  ])
    it(`leaves a pod on a failed GPU for ${second} s, given ${JSON.stringify(options)}`, async () => {
      set({ failed: ['dead'] });
      start(options);
      await clock.tickAsync(500_000);
      assert.deepEqual(attempts, [`dead at ${second}`]);
    });

  it('spares a pod that is moved in time, and one whose drain is called off', async () => {
    set({ draining: ['one', 'two'], failed: ['moved'] });
    start();
    await clock.tickAsync(20_000);
    set({});
    await clock.tickAsync(200_000);
    assert.deepEqual(attempts, ['one at 0']);
  });

  it('goes past pods that their budget protects, tells each once, and evicts them when it can', async () => {
    errors = { one: BUDGET, two: new KubeApiError(500, 'This pod has more than one PodDisruptionBudget') };
    set({ draining: ['one', 'two', 'free'] });
    start();
    await clock.tickAsync(100_000);
    errors = {};
    await clock.tickAsync(100_000);
    assert.deepEqual(attempts, [
      ...['one at 0', 'two at 1', 'free at 2', 'one at 62', 'two at 63', 'one at 122', 'two at 182'],
    ]);
    assert.deepEqual(
      events.map((event) => event.split(':')[0]),
      [
        ...['one GpuEvictionBlocked', 'two GpuEvictionBlocked'],
        ...['free GpuShareEvicted', 'one GpuShareEvicted', 'two GpuShareEvicted'],
      ],
    );
  });

  it('keeps the interval after an attempt that may have evicted its pod', async () => {
    errors = { one: new Error('silent for 15000 ms'), two: new KubeApiError(504, 'timeout') };
    set({ draining: ['one', 'two', 'three'] });
    start();
    await clock.tickAsync(150_000);
    assert.deepEqual(attempts, ['one at 0', 'two at 60', 'three at 120']);
  });

  it('warns a pod without a controller once, and never evicts it', async () => {
    set({ draining: ['bare', 'owned'] });
    start();
    await clock.tickAsync(100_000);
    set({ draining: ['bare'] });
    await clock.tickAsync(100_000);
    assert.deepEqual(attempts, ['owned at 0']);
    assert.equal(events.length, 2);
    assert.match(events[0], /^bare GpuEvictionSkipped: .*no controller would replace it/);
  });
});
