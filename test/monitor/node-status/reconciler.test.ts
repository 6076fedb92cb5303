import assert from 'node:assert/strict';
import { reconcileNodeStatus } from '../../../monitor/node-status/reconciler.ts';
import { KubeApiError } from '../../../shared/kube/index.ts';
import { recordingLog } from '../../fakes/agent-service.ts';
import { useFakeCluster } from '../cluster/fake-cluster.ts';
import { nodeObject, reportObject } from '../objects.ts';

const READY = { type: 'Ready', status: 'True' };
const LONG_AGO = '2020-01-01T00:00:00Z';
const LABELS = {
  'kube-ration.io/gpu.product': 'NVIDIA-H100',
  'kube-ration.io/gpu.memory': '81920',
  'kube-ration.io/gpu.count': '2',
};
const HEALTHY = { type: 'GpusHealthy', status: 'True', reason: 'AllGpusHealthy', message: '2 of 2 healthy' };

describe("the reconciler of nodes' status", () => {
  const fake = useFakeCluster();
  const report = reportObject('a');
  let patches, outcomes, events, refusal, stored;

  function nodeWith(labels, ...conditions) {
    const { status } = nodeObject('a');
    const metadata = { name: 'a', uid: 'n', resourceVersion: '7', labels };
    return { metadata, status: { ...status, conditions: [READY, ...conditions] } };
  }

  /** The API server has `live`, while the cache has `node`. */
  async function start(node, live = node) {
    [patches, outcomes, events, stored] = [[], [], [], live];
    fake.set({ node, report });
    async function request(method, path, { body }) {
      if (refusal) throw new KubeApiError(refusal, `HTTP ${refusal}`);
      if (method === 'PATCH') patches.push([path, body]);
      return stored;
    }
    reconcileNodeStatus(
      {
        client: { request },
        cluster: fake.cluster,
        events: { record: (_, event) => events.push(event) },
        onOutcome: (outcome) => outcomes.push(outcome),
        log: recordingLog(),
      },
      fake.signal,
    );
    await fake.tick(0);
  }
  beforeEach(() => (refusal = undefined));

  it('removes a stale label, and leaves a condition that is right', async () => {
    await start(nodeWith({ ...LABELS, 'kube-ration.io/gpu.driver': '535' }, HEALTHY));
    const labels = { ...LABELS, 'kube-ration.io/gpu.driver': null };
    assert.deepEqual([patches, outcomes], [[['/api/v1/nodes/a', { metadata: { labels } }]], ['written']]);
  });

  for (const [status, kept] of [
    ['True', true],
    ['False', false],
  ])
    it(`keeps other conditions, and the time of its own only if the status stays: from ${status}`, async () => {
      await start(nodeWith(LABELS, { ...HEALTHY, status, message: 'old', lastTransitionTime: LONG_AGO }));
      const [[path, body]] = patches;
      const [other, own] = body.status.conditions;
      assert.deepEqual(
        [path, body.metadata, other, own.message, own.lastTransitionTime === LONG_AGO],
        ['/api/v1/nodes/a/status', { resourceVersion: '7' }, READY, HEALTHY.message, kept],
      );
    });

  it('asks nothing about a node that is right', async () => {
    refusal = 500;
    await start(nodeWith(LABELS, HEALTHY));
    assert.deepEqual(outcomes, []);
  });

  it('does not write again what only the cache still lacks', async () => {
    await start(nodeWith({}), nodeWith(LABELS, HEALTHY));
    assert.deepEqual([patches, outcomes], [[], []]);
  });

  it('waits for a stale cache to be current', async () => {
    fake.cluster.current = false;
    await start(nodeWith({}));
    assert.equal(patches.length, 0);
    fake.cluster.current = true;
    fake.cluster.emit('synced');
    await fake.tick(0);
    assert.equal(patches.length, 2);
  });

  it('counts each failure, records one Event, and backs off although the node keeps changing', async () => {
    refusal = 403;
    await start(nodeWith({}));
    for (let second = 0; second < 20; second++) {
      fake.cluster.emit('node', 'a');
      await fake.tick(1000);
    }
    assert.ok(outcomes.length >= 3 && outcomes.length <= 6, `${outcomes}`);
    assert.deepEqual(
      events.map(({ reason, message }) => [reason, message.replace(/.*: /, '')]),
      [['NodeStatusNotWritten', 'HTTP 403; install the component node-status']],
    );
    refusal = undefined;
    await fake.tick(60_000);
    assert.equal(outcomes.at(-1), 'written');
  });

  it('tries again after a conflict, which is no failure', async () => {
    refusal = 409;
    await start(nodeWith({}));
    refusal = undefined;
    await fake.tick(1000);
    assert.deepEqual([outcomes, events], [['written'], []]);
  });

  it('writes nothing once it no longer leads', async () => {
    refusal = 409;
    await start(nodeWith({}));
    refusal = undefined;
    fake.stop();
    fake.cluster.emit('node', 'a');
    await fake.tick(60_000);
    assert.deepEqual(patches, []);
  });
});
