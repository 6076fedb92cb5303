import assert from 'node:assert/strict';
import { readClusterStatus } from '../../monitor/index.ts';
import { nodeObject } from './objects.ts';
import { useSimulatedCluster } from './simulated-cluster.ts';

describe("the cluster's status", () => {
  const cluster = useSimulatedCluster();

  it('has the nodes that have a report or advertise GPUs', async () => {
    cluster.addNode('reported', [30, 0]);
    cluster.api.put(nodeObject('unreported'));
    cluster.api.put(nodeObject('plain', { gpus: 0 }));
    const { nodes } = await readClusterStatus(cluster.api.kubeconfig);
    assert.deepEqual(
      nodes.map(({ name, report, gpus }) => [name, report, gpus.map(({ coreFree }) => coreFree)]),
      [
        ['reported', 'present', [70, 100]],
        ['unreported', 'missing', []],
      ],
    );
  });

  it('fails without the NodeReport CRD, and says what to apply', async () => {
    cluster.api.failWith = ({ path }) => path.endsWith('/nodereports') && 404;
    await assert.rejects(readClusterStatus(cluster.api.kubeconfig), /apply manifests\/crd.yaml/);
  });
});
