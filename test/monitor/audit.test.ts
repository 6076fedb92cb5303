import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { samples, sampleValue } from '../samples.ts';
import { consumer, pin, podObject, reportObject, share } from './objects.ts';
import { useSimulatedCluster } from './simulated-cluster.ts';

describe("the monitor's audit", () => {
  const cluster = useSimulatedCluster();
  const orphaned = { node: 'a', reason: 'AllocationWithoutPod' };

  it('raises nothing for a run of races that each pass, though together they outlast the recheck', async () => {
    const { api } = cluster;
    cluster.addNode('a', [0]);
    cluster.addNode('lasting', [0], ({ zones }) => (zones[0].allocatable.cpu = '1'));
    await cluster.start({ recheckMs: 2000 });
    for (let round = 0, after = 0; round < 400 && after < 5; round++, after += api.events().length) {
      api.put(reportObject('a', [[share(podObject('gone'), 10)]]));
      await sleep(50);
    }
    assert.deepEqual(
      api.events().map(({ involvedObject, reason }) => [involvedObject.name, reason]),
      [['lasting', 'ZoneCpuMismatch']],
    );
  });

  it("gives pods by UID and not by name in a node's Events, which the tenants of `default` can read", async () => {
    const { api } = cluster;
    const gone = podObject('secret-gone');
    const running = api.put(podObject('secret-running', gpu(10, 4), { nodeName: 'a', phase: 'Running' }));
    cluster.addNode('a', [0], ({ zones }) => {
      zones[0].allocations = [pin(running, '1', { numaExclusive: true }), pin(gone, '1')];
    });
    await cluster.start();
    await eventually(() => assert.equal(api.events().length, 3));
    const uids = {
      NumaExclusiveShared: [running, gone],
      AllocationWithoutPod: [gone],
      PodNotReported: [running],
    };
    for (const { reason, message } of api.events()) {
      assert.doesNotMatch(message, /shop|secret/);
      assert.match(message, RegExp(uids[reason].map(({ metadata }) => metadata.uid).join('.*')));
    }
  });

  it('takes nothing for evidence while a watch fails, and goes on afterwards', async () => {
    const { api } = cluster;
    const [pod] = cluster.addNode('a', [10]);
    await cluster.start();
    api.failWith = ({ path }) => path.endsWith('/nodereports') && 404;
    api.endWatches();
    await eventually(async () =>
      assert.match((await cluster.service.get('/readyz')).body, /apply manifests\/crd.yaml/),
    );
    api.remove(pod);
    await cluster.shows('cached_objects', { kind: 'pods' }, 0);
    await sleep(200);
    assert.deepEqual(api.events(), []);
    api.failWith = undefined;
    await cluster.shows('anomalies', orphaned, 1);
  });

  it('takes nothing for evidence while an expired watch is listed again', async () => {
    const { api } = cluster;
    cluster.addNode('a', [0]);
    await cluster.start();
    api.failWith = ({ path }) => path.endsWith('/pods') && 410;
    const asked = () =>
      api.requests.filter(({ path, query }) => path.endsWith('/pods') && !query.watch).length;
    await eventually(() => assert.equal(api.openWatches, 3));
    api.endWatches();
    await eventually(() => assert.ok(asked() > 1 && api.openWatches === 2));
    cluster.addNode('b', [10]);
    await cluster.shows('cached_objects', { kind: 'reports' }, 2);
    await sleep(200);
    assert.deepEqual(api.events(), []);

    api.put(reportObject('a', [[share(podObject('gone'), 10)]]));
    api.failWith = undefined;
    await cluster.shows('anomalies', orphaned, 1);
  });

  it('does not take a report that it can no longer read for a mended one', async () => {
    const { api } = cluster;
    const wrong = ({ zones }) => (zones[0].allocatable.cpu = '1');
    const mismatch = { node: 'a', reason: 'ZoneCpuMismatch' };
    cluster.addNode('a', [0], wrong);
    await cluster.start();
    await cluster.shows('anomalies', mismatch, 1);
    api.put(reportObject('a', [[]], ({ zones }) => (zones[0].id = 1)));
    await cluster.shows('anomalies', { node: 'a', reason: 'ReportMalformed' }, 1);
    await cluster.shows('anomalies', mismatch, 1);
    api.put(reportObject('a', [[]]));
    await cluster.shows('anomalies', mismatch, 0);
    await eventually(() =>
      assert.deepEqual(
        api.events().map(({ reason }) => reason),
        ['ZoneCpuMismatch', 'ReportMalformed', 'AnomalyMended', 'AnomalyMended'],
      ),
    );
  });

  it("drops a node's series with its report, and keeps nothing of what is deleted", async () => {
    const { api } = cluster;
    const [pod] = cluster.addNode('a', [10]);
    await cluster.start();
    api.remove(pod);
    await cluster.shows('anomalies', orphaned, 1);
    const report = api.put(reportObject('a', [[]]));
    await cluster.shows('anomalies', orphaned, 0);
    api.remove(report);
    await cluster.shows('anomalies', orphaned, undefined);

    const unreported = api.put(podObject('late', gpu(10, 4), { nodeName: 'a', phase: 'Running' }));
    await cluster.shows('anomalies', { node: 'a' }, 1);
    api.remove({ kind: 'Node', metadata: { name: 'a' } });
    await cluster.shows('anomalies', {}, undefined);
    api.remove(unreported);
    await cluster.shows('cached_objects', { kind: 'books' }, 0);
    assert.deepEqual(
      samples(await cluster.metrics(), 'ration_monitor_cached_objects').map(({ value }) => value),
      [0, 0, 0, 0],
    );
  });

  it('forgets a pod that is deleted before any report names it', async () => {
    const { api } = cluster;
    cluster.addNode('a', [0]);
    await cluster.start({ reportTimeoutMs: 500 });
    api.remove(api.put(podObject('brief', gpu(10, 4), { nodeName: 'a' })));
    api.put(podObject('lost', gpu(10, 4), { nodeName: 'a' }));
    const late = () =>
      cluster.service.log.lines.filter(({ msg }) => /in time/.test(msg)).map(({ pod }) => pod);
    await eventually(() => assert.deepEqual(late(), ['shop/lost']));
  });

  it('times each GPU pod once, from its binding, and neither plain pods nor those reported before it began', async () => {
    const { api } = cluster;
    const [old] = cluster.addNode('a', [10]);
    const ago = (seconds) => new Date(Date.now() - seconds * 1000).toISOString();
    const bound = (name, seconds, limits = gpu(10, 4)) =>
      api.put(podObject(name, limits, { nodeName: 'a', metadata: { creationTimestamp: ago(seconds) } }));
    const slow = bound('slow', 100);
    await cluster.start({ reportTimeoutMs: 300_000, recheckMs: 60_000 });
    bound('plain', 400, {});
    const lost = bound('lost', 400);
    await cluster.shows('report_timeouts_total', {}, 1);

    // It was created long ago, and is scheduled only now.
    const queued = api.put(podObject('queued', gpu(10, 4), { metadata: { creationTimestamp: ago(400) } }));
    api.update(queued, ({ spec, status }) => {
      spec.nodeName = 'a';
      status.conditions = [{ type: 'PodScheduled', lastTransitionTime: ago(0) }];
    });
    await cluster.shows('cached_objects', { kind: 'pods' }, 5);
    const report = reportObject('a', [[old, slow, lost].map((pod) => share(pod, 10))], (status) => {
      status.waiting = [{ consumer: consumer(queued), reason: 'NoRoom' }];
    });
    api.put(report);
    api.put(report);
    await cluster.shows('report_lag_seconds_count', {}, 2);
    const page = await cluster.metrics();
    const upTo = (le) => sampleValue(page, 'ration_monitor_report_lag_seconds_bucket', { le });
    assert.deepEqual(
      [upTo('60'), upTo('120'), sampleValue(page, 'ration_monitor_report_timeouts_total')],
      [1, 2, 1],
    );
  });
});
