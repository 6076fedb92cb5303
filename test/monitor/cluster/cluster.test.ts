import assert from 'node:assert/strict';
import { Cluster } from '../../../monitor/cluster/cluster.ts';
import { KubeClient } from '../../../shared/kube/index.ts';
import { eventually } from '../../eventually.ts';
import { recordingLog } from '../../fakes/agent-service.ts';
import { useSimulatedCluster } from '../simulated-cluster.ts';

describe('the cluster cache', () => {
  const simulated = useSimulatedCluster();
  let cluster;
  beforeEach(async () => {
    simulated.addNode('a', [0]);
    const client = new KubeClient({ kubeconfig: simulated.api.kubeconfig });
    const abort = new AbortController();
    cluster = new Cluster(client, recordingLog());
    const running = cluster.run(abort.signal);
    simulated.scratch.defer(async () => {
      abort.abort();
      await running;
      client.close();
    });
    await cluster.waitForSync(abort.signal);
    assert.ok(cluster.current);
    await eventually(() => assert.equal(simulated.api.openWatches, 3));
  });

  for (const [what, resource, status] of [
    ['a watch fails', '/nodereports', 404],
    ['an expired watch is listed again', '/pods', 410],
  ]) {
    it(`is not current while ${what}, though the others run on, and is once that has synced`, async () => {
      const { api } = simulated;
      const requests = () => api.requests.filter(({ path }) => path.endsWith(resource)).length;
      const before = requests();
      api.failWith = ({ path }) => path.endsWith(resource) && status;
      api.endWatches();
      await eventually(() => assert.ok(requests() > before + 1 && api.openWatches === 2));
      simulated.addNode('b', [10]);
      await eventually(() => assert.ok(cluster.nodeInfo('b')?.node));
      assert.equal(cluster.current, false);

      let isSynced = false;
      cluster.on('synced', () => (isSynced = cluster.current));
      api.failWith = undefined;
      await eventually(() => assert.ok(isSynced));
      assert.deepEqual([cluster.sizes.reports, cluster.sizes.pods], [2, 1]);
    });
  }
});
