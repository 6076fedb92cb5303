import assert from 'node:assert/strict';
import { gpu } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { useGpuNode } from './gpu-node.ts';

describe('pods that lack a GPU, on a real node', () => {
  const node = useGpuNode();
  const mainOf = async (pod) => (await node.lab.get(pod)).status.containerStatuses?.[0];

  it('start when a terminating pod has left room, and one that can never run blocks none', async () => {
    const { lab } = node;
    const typo = await node.create({ limits: gpu(30, 512) });
    await node.eventOf(typo, 'GpuShareRefused', /TooLarge/);
    // It ends when the test says so.
    const script = 'until [ -e /tmp/end ]; do sleep 0.1; done';
    const [leaving] = await Promise.all([
      node.start({ limits: gpu(60, 160), script, terminationGracePeriodSeconds: 600 }),
      node.start({ limits: gpu(60, 160) }),
    ]);

    const leavingGpu = await node.gpuOf(leaving);
    await lab.kubectl(['delete', 'pod', '-n', `${node.namespace}`, leaving.metadata.name, '--wait=false']);
    const waiting = await node.create({ limits: gpu(60, 160) });
    await node.eventOf(waiting, 'GpuShareRefused', /NoRoom/);
    await node.start({ limits: gpu(10, 4) });
    await lab.exec(leaving, 'main', ['touch', '/tmp/end']).catch(() => {});
    assert.equal(await node.gpuOf(await lab.waitRunning(waiting)), leavingGpu);
    // kubelet's one call was held, and not refused and repeated.
    assert.ok((await lab.events(waiting)).every(({ reason }) => reason !== 'Failed'));
  });

  it('restart on a healthy GPU, while a spread replica serves throughout', async () => {
    const { lab, driver } = node;
    const labels = { app: 'server' };
    const { metadata, spec } = lab.pod({
      labels,
      annotations: { 'kube-ration.io/gpu-placement': 'spread' },
      limits: gpu(30, 48),
      // It exits when the test says so, as a server would at its next CUDA call.
      script: 'trap "exit 0" TERM; while [ ! -e /tmp/gone ]; do sleep 0.1; done; exit 1',
    });
    const namespace = `${node.namespace}`;
    const deployment = await lab.create({
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata: { name: 'server', namespace },
      spec: {
        replicas: 2,
        selector: { matchLabels: labels },
        template: { metadata: { labels, annotations: metadata.annotations }, spec },
      },
    });
    const replicas = await eventually(async () => {
      const { items } = await lab.api('GET', `/api/v1/namespaces/${namespace}/pods`);
      assert.equal(items.filter(({ status }) => status.containerStatuses?.[0].ready).length, 2);
      return items.map((pod) => ({ apiVersion: 'v1', kind: 'Pod', ...pod }));
    }, lab.patience);
    const gpus = await Promise.all(replicas.map(node.gpuOf));
    const [hit, spared] = driver.gpus.map(({ uuid }) => replicas[gpus.indexOf(uuid)]);
    assert.ok(hit && spared, `the replicas have ${gpus}`);

    driver.raiseXid(0, 79);
    await node.eventOf(hit, 'GpuUnhealthy', /Xid 79/);
    assert.equal(await node.gpuOf(hit), driver.gpus[0].uuid);
    await lab.exec(hit, 'main', ['touch', '/tmp/gone']).catch(() => {});
    await eventually(async () => {
      const { restartCount, ready } = await mainOf(hit);
      assert.deepEqual({ restartCount, ready }, { restartCount: 1, ready: true });
    }, lab.patience);

    const [failed, healthy] = driver.gpus.map(({ uuid }) => uuid);
    assert.equal(await node.gpuOf(hit), healthy);
    const seen = await lab.exec(hit, 'main', [
      'sh',
      '-c',
      'ls /dev/nvidia[0-9]*; grep ^core /etc/kube-ration/limits',
    ]);
    assert.equal(seen, '/dev/nvidia1\ncore 30\ncore-limit 30\n');
    await node.eventOf(hit, 'GpuShareMoved', RegExp(`from ${failed} to ${healthy}`));
    assert.ok((await lab.events(hit)).every(({ reason }) => reason !== 'Failed'));
    assert.deepEqual(await mainOf(spared), spared.status.containerStatuses[0]);
    await lab.delete(deployment);
  });
});
