import assert from 'node:assert/strict';
import { Auditor } from '../../../monitor/audit/auditor.ts';
import { gpu } from '../../device-plugin/gpu-pod.ts';
import { eventually } from '../../eventually.ts';
import { samples } from '../../samples.ts';
import { useFakeCluster } from '../cluster/fake-cluster.ts';
import { nodeObject, pin, podObject, reportObject, share } from '../objects.ts';
import { useSimulatedCluster } from '../simulated-cluster.ts';

describe('the auditor', () => {
  const fake = useFakeCluster();
  const node = nodeObject('a');
  /** Gives the reasons of the Events that it records. */
  function start() {
    const reasons = [];
    const events = { record: (_, { reason }) => reasons.push(reason) };
    new Auditor({ cluster: fake.cluster, events, recheckMs: 2000 }, fake.signal);
    return reasons;
  }
  const orphanReport = (edit) => reportObject('a', [[share(podObject('gone'), 10)]], edit);

  it('raises an anomaly once it has lasted, and nothing for a run of short races that together last longer', async () => {
    const reasons = start();
    const race = () =>
      fake.set({ node, report: orphanReport(({ zones }) => (zones[0].allocatable.cpu = '1')) });
    race();
    await fake.tick(1999);
    assert.deepEqual(reasons, []);
    await fake.tick(1);
    assert.deepEqual(reasons, ['ZoneCpuMismatch', 'AllocationWithoutPod']);
    fake.set({ node, report: reportObject('a') });
    await fake.tick(0);
    reasons.length = 0;

    for (let round = 0; round < 10; round++) {
      race();
      await fake.tick(1000);
    }
    assert.deepEqual(reasons, ['ZoneCpuMismatch']);
  });

  it('raises and mends nothing while the cache is stale, and goes on once it has synced', async () => {
    const reasons = start();
    for (const [report, expected] of [
      [orphanReport(), 'AllocationWithoutPod'],
      [reportObject('a'), 'AnomalyMended'],
    ]) {
      fake.cluster.current = false;
      fake.set({ node, report });
      await fake.tick(60_000);
      assert.deepEqual(reasons, []);
      fake.cluster.current = true;
      fake.cluster.emit('synced');
      await fake.tick(2000);
      assert.deepEqual(reasons.splice(0), [expected]);
    }
  });

  it('raises nothing and leaves no listener once its term has ended', async () => {
    const reasons = start();
    fake.set({ node, report: orphanReport() });
    await fake.tick(1000);
    fake.stop();
    await fake.tick(60_000);
    assert.deepEqual([reasons, fake.cluster.eventNames()], [[], []]);
  });
});

describe("the monitor's audit", () => {
  const cluster = useSimulatedCluster();
  const orphaned = { node: 'a', reason: 'AllocationWithoutPod' };

  it("gives pods by UID and not by name in a node's Events, which the users of `default` can read", async () => {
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

  it('is not ready without the NodeReport CRD, and audits once that is there', async () => {
    const { api } = cluster;
    const [pod] = cluster.addNode('a', [10]);
    await cluster.start();
    api.failWith = ({ path }) => path.endsWith('/nodereports') && 404;
    api.endWatches();
    await eventually(async () =>
      assert.match((await cluster.service.get('/readyz')).body, /apply manifests\/crd.yaml/),
    );
    api.remove(pod);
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

  it("drops a node's series with its report, and caches nothing that is deleted", async () => {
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
});
