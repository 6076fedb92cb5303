import assert from 'node:assert/strict';
import { MAX_BINDINGS, PodBinder } from '../../../monitor/extender/pod-binder.ts';
import { gpu, vcuda, VCUDA_CORE, VCUDA_MEMORY } from '../../device-plugin/gpu-pod.ts';
import { nodeObject, podObject } from '../objects.ts';
import { useSimulatedCluster } from '../simulated-cluster.ts';
import { schedulerCalls, wanting } from './scheduler-calls.ts';

describe('the pod binder', () => {
  const cluster = useSimulatedCluster();
  const { start, ask, passing } = schedulerCalls(cluster);

  it('holds room while a binding is in doubt, frees it when one is refused, and sees what the previous leader bound', async () => {
    const { api } = cluster;
    cluster.addNode('a', [0]);
    cluster.addNode('b', [0]);
    const pod = api.put(podObject('new', gpu(60, 4)));
    await start({ bind: true });
    const bind = async (Node, PodName = 'new') =>
      (await ask('bind', { PodName, PodNamespace: 'shop', PodUID: pod.metadata.uid, Node })).Error;
    const failBinding = (status) => (api.failWith = ({ path }) => path.endsWith('/binding') && status);
    assert.match(await bind('a', '../x'), /not the name of a Kubernetes object/);

    failBinding(403);
    assert.match(await bind('a'), /HTTP 403/);
    assert.deepEqual(await passing(wanting(gpu(60, 4)), 'a'), ['a']);
    failBinding(504);
    assert.match(await bind('a'), /HTTP 504/);
    assert.deepEqual(await passing(wanting(gpu(60, 4)), 'a'), []);
    assert.match(await bind('a'), /HTTP 504/);
    api.remove(pod);
    await cluster.shows('reservations', {}, 0);

    api.stall();
    api.put(podObject('unseen', gpu(60, 4), { nodeName: 'b' }));
    api.put(pod);
    assert.match(await bind('b'), /^cannot bind shop\/new to b: no GPU has room/);
  });

  it('has a bounded number of bindings under way', async () => {
    let answer;
    const answered = new Promise((resolve) => (answer = resolve));
    const client = { request: () => answered };
    const binder = new PodBinder({ client, cluster: { nodeInfo: () => ({ node: {} }) } });
    const bind = (_, uid) =>
      binder.bind({ namespace: 'shop', name: 'p', uid, node: 'a' }).catch(({ message }) => message);
    const bindings = Array.from({ length: 10 * MAX_BINDINGS }, bind);
    answer('no list');
    const refused = (await Promise.all(bindings)).filter((message) =>
      /256 other pods are being bound/.test(message),
    );
    assert.equal(refused.length, 9 * MAX_BINDINGS);
  });

  it('binds only to a node that serves the resource names in the request, by its report or else by its Node', async () => {
    const { api } = cluster;
    cluster.addNode('reported', [0], (status) => (status.rules = { compat: 'gpu-manager' }));
    api.put(nodeObject('unreported', { names: [VCUDA_CORE, VCUDA_MEMORY] }));
    const [ours, theirs] = [gpu, vcuda].map((limits, index) =>
      api.put(podObject(`p${index}`, limits(10, 4))),
    );
    await start({ bind: true });
    api.failWith = ({ path }) => path.endsWith('/binding') && 403;
    const bind = async ({ metadata }, Node) =>
      (await ask('bind', { PodName: metadata.name, PodNamespace: 'shop', PodUID: metadata.uid, Node })).Error;
    for (const node of ['reported', 'unreported']) {
      assert.match(await bind(ours, node), /does not offer the resources/);
      assert.match(await bind(theirs, node), /HTTP 403/);
    }
  });
});
