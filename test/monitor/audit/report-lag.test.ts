import assert from 'node:assert/strict';
import { ReportLag } from '../../../monitor/audit/report-lag.ts';
import { gpu } from '../../device-plugin/gpu-pod.ts';
import { sampleValue } from '../../samples.ts';
import { useFakeCluster } from '../cluster/fake-cluster.ts';
import { consumer, podObject, reportObject, share } from '../objects.ts';
import { useSimulatedCluster } from '../simulated-cluster.ts';

describe('the report timeout', () => {
  const fake = useFakeCluster();

  it('names a pod that stays unreported, but not one that is deleted first', async () => {
    const late = [];
    const onTimeout = ({ name }) => late.push(name);
    new ReportLag({ cluster: fake.cluster, timeoutMs: 500, onTimeout }, fake.signal);
    const [brief, lost] = ['brief', 'lost'].map((name) => podObject(name, gpu(10, 4), { nodeName: 'a' }));
    fake.set({ pods: [brief, lost] });
    await fake.tick(499);
    assert.deepEqual(late, []);
    fake.set({ pods: [lost] });
    await fake.tick(1);
    assert.deepEqual(late, ['lost']);
  });
});

describe("the monitor's report lag", () => {
  const cluster = useSimulatedCluster();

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
    assert.deepEqual(
      cluster.service.log.lines.filter(({ msg }) => /in time/.test(msg)).map(({ pod }) => pod),
      ['shop/lost'],
    );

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
