import assert from 'node:assert/strict';
import { gpu } from '../../device-plugin/gpu-pod.ts';
import { eventually } from '../../eventually.ts';
import { podObject, reportObject } from '../objects.ts';
import { useSimulatedCluster } from '../simulated-cluster.ts';
import { schedulerCalls, wanting } from './scheduler-calls.ts';

describe('the scheduler cache', () => {
  const cluster = useSimulatedCluster();
  const { start, passing } = schedulerCalls(cluster);

  it('counts a bound pod before its report comes, and frees a deleted one before its report goes', async () => {
    const [running] = cluster.addNode('a', [60, 0]);
    await start();
    cluster.api.put(podObject('unreported', gpu(60, 4), { nodeName: 'a' }));
    await eventually(async () => assert.deepEqual(await passing(wanting(gpu(60, 4)), 'a'), []));
    cluster.api.remove(running);
    await eventually(async () => assert.deepEqual(await passing(wanting(gpu(60, 4)), 'a'), ['a']));
  });

  it('follows a report that changes, and a pod that ends unreported', async () => {
    const { api } = cluster;
    cluster.addNode('a', [0]);
    const pod = api.put(podObject('unreported', gpu(60, 4), { nodeName: 'a' }));
    await start();
    const passes = (...nodes) =>
      eventually(async () => assert.deepEqual(await passing(wanting(gpu(60, 4)), 'a'), nodes));
    await passes();
    api.update(pod, ({ status }) => (status.phase = 'Failed'));
    await passes('a');
    const report = api.put(reportObject('a', [[]], ({ zones }) => (zones[0].gpus[0].healthy = false)));
    await passes();
    api.remove(report);
    await passes('a');
  });
});
