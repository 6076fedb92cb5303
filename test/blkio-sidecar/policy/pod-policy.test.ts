import assert from 'node:assert/strict';
import { eventually } from '../../eventually.ts';
import { useScratch } from '../../scratch.ts';
import { claimSource, putClaim } from '../../fakes/storage.ts';
import { MI, storageNode, WRITE_BPS } from '../storage-node.ts';

const wbps = (mebibytes, device = '7:1') => `${device} wbps=${mebibytes * MI}`;

describe("the sidecar's sources of limits", () => {
  const scratch = useScratch();
  const putClass = (node, annotations) =>
    node.api.put({ kind: 'StorageClass', metadata: { name: 'fast', annotations } });
  const IN_CLASS = { data: { device: '7:1', className: 'fast' } };

  it('follows a class, a resize, a claim and a ceiling live', async () => {
    const node = await storageNode(scratch);
    const sidecar = await node.start();
    const fast = putClass(node, { 'kube-ration.io/max-write-bps': '50Mi' });
    const pod = node.addPod({ volumes: IN_CLASS });
    await node.holds(pod, wbps(50));
    node.api.annotate(fast, { [`${WRITE_BPS}-per-gib`]: '2Mi' });
    await node.holds(pod, wbps(20));
    node.api.update(pod.claims.data, ({ status }) => (status.capacity.storage = '15Gi'));
    await node.holds(pod, wbps(30));
    node.api.annotate(pod.claims.data, { [WRITE_BPS]: '7Mi' });
    await node.holds(pod, wbps(7));
    node.api.annotate(pod, { [WRITE_BPS]: 'max' });
    await node.holds(pod, wbps(50));
    node.api.annotate(pod, { [`data.${WRITE_BPS}`]: '1Ki' });
    await node.holds(pod, wbps(1));
    await eventually(async () => {
      const [{ source }] = (await sidecar.volume({})).limits;
      assert.equal(source, `pod data.${WRITE_BPS}, raised from 1Ki to the node's floor`);
    });
  });

  it("takes the class from the PV, whatever the tenant's claim says", async () => {
    const node = await storageNode(scratch);
    putClass(node, { 'kube-ration.io/max-write-bps': '50Mi' });
    const pod = node.addPod({ volumes: IN_CLASS });
    node.api.update(pod.claims.data, ({ spec }) => delete spec.storageClassName);
    await node.start();
    await node.holds(pod, wbps(50));
  });

  it('keeps the last good limit across a restart, warns once, and goes on with other volumes', async () => {
    const node = await storageNode(scratch);
    const first = await node.start();
    const volumes = { data: { device: '7:1' }, logs: { device: '7:2', annotations: { [WRITE_BPS]: '3Mi' } } };
    const pod = node.addPod({ annotations: { [`data.${WRITE_BPS}`]: '10Mi' }, volumes });
    await node.said(pod, 'IoLimitApplied', 'IoLimitApplied');
    await first.stop();
    node.api.annotate(pod, { [`data.${WRITE_BPS}`]: '1,5Mi' });
    node.api.annotate(pod.claims.logs, { [WRITE_BPS]: '4Mi' });
    const second = await node.start({ resyncMs: 20 });
    await node.holds(pod, wbps(10), wbps(4, '7:2'));

    const messages = await node.said(
      pod,
      'IoLimitApplied',
      'IoLimitApplied',
      'IoLimitInvalid',
      'IoLimitApplied',
    );
    assert.match(messages[2], /data\.kube-ration\.io\/write-bps: "1,5Mi": a comma.*10Mi, stays/);
    const [{ state, reason, actual }] = (await second.volume({})).limits;
    assert.deepEqual([state, reason, actual], ['invalid', 'BadValue', String(10 * MI)]);
  });

  it("forgets a claim's last good value once a later pod has seen it removed", async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ volumes: { data: { device: '7:1', annotations: { [WRITE_BPS]: '10Mi' } } } });
    const sidecar = await node.start();
    await node.holds(pod, `7:1 wbps=${10 * MI}`);
    node.api.remove(pod);
    await eventually(async () => assert.deepEqual(await sidecar.pods(), []));
    node.api.annotate(pod.claims.data, { [WRITE_BPS]: null });

    const successor = node.addPod({
      name: 'db-1',
      annotations: { 'kube-ration.io/read-iops': '500' },
      volumes: { data: { source: claimSource('db-0-data') } },
    });
    node.tree.mount(node.tree.volumePath(successor, 'pv-db-0-data'), { device: '7:1' });
    await node.holds(successor, '7:1 riops=500');
    node.api.annotate(pod.claims.data, { [WRITE_BPS]: '20m' });
    const [, warning] = await node.said(successor, 'IoLimitApplied', 'IoLimitInvalid');
    assert.match(warning, /It is ignored/);
    assert.deepEqual(node.rules(successor), ['7:1 riops=500']);
  });

  it('binds a new pod by the last good ceiling of a class that no pod was using', async () => {
    const node = await storageNode(scratch);
    const fast = putClass(node, { 'kube-ration.io/max-write-bps': '50Mi' });
    const first = await node.start();
    await eventually(async () => assert.equal((await first.get('/readyz')).status, 200));
    await first.stop();
    node.api.annotate(fast, { 'kube-ration.io/max-write-bps': '60Mbps' });
    await node.start();
    await node.holds(node.addPod({ volumes: IN_CLASS }), wbps(50));
  });

  // Only on this fake tree: a real v1 kernel would cut 2^32 to 0 and divide by it.
  it('lets no IOPS above 4,294,967,294 reach the kernel, from any source', async () => {
    const node = await storageNode(scratch, 'v1');
    await node.start();
    putClass(node, { 'kube-ration.io/write-iops-per-gib': '4294967294' });
    const annotations = {
      'kube-ration.io/write-iops': '4294967296',
      'carina.storage.io/blkio.throttle.write_iops_device': '4294967295',
      'kubernetes.customized/blkio.throttle.read_iops_device': '8589934592',
    };
    const pod = node.addPod({ annotations, volumes: IN_CLASS });
    await node.said(pod, 'IoLimitInvalid', 'IoLimitInvalid', 'IoLimitInvalid', 'IoLimitApplied');
    assert.deepEqual(
      node.tree.kernel.writes.map(({ line }) => line),
      ['7:1 4294967294'],
    );
  });

  it('limits inline and generic ephemeral volumes, but not through a claim that the pod does not own', async () => {
    const node = await storageNode(scratch);
    const sidecar = await node.start();
    const volumes = {
      inline: { source: { csi: { driver: 'x' } }, device: '7:1' },
      data: { source: { ephemeral: {} } },
    };
    const pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' }, volumes });
    node.tree.mount(node.tree.volumePath(pod, 'pv-db-0-data'), { device: '7:2' });
    putClaim(node.api, 'db-0-data');
    await sidecar.volume({ state: 'pending', message: 'PVC db-0-data was not made for this pod' });
    assert.deepEqual(node.rules(pod), [wbps(10)]);
    putClaim(node.api, 'db-0-data', { ownerReferences: [{ kind: 'Pod', uid: pod.metadata.uid }] });
    await node.holds(pod, wbps(10), wbps(10, '7:2'));
  });

  it('lets two sidecars share a node, each with its own driver and state', async () => {
    const node = await storageNode(scratch);
    const volumes = { data: { device: '7:1', driver: 'a.io' }, logs: { device: '7:2', driver: 'b.io' } };
    const pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' }, volumes });
    const first = await node.start({ drivers: ['a.io'] });
    await node.holds(pod, wbps(10));
    await node.start({ drivers: ['c.io', 'b.io'] });
    await node.holds(pod, wbps(10), wbps(10, '7:2'));
    await first.stop();
    node.api.annotate(pod, { [WRITE_BPS]: null });
    await node.holds(pod, wbps(10));
  });

  it('asks only for the claims and PVs of its own pods, and stops watching them when the pod goes', async () => {
    const node = await storageNode(scratch);
    for (let n = 0; n < 200; n++) putClaim(node.api, `other-${n}`);
    await node.start();
    const pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' } });
    const twin = node.addPod({ name: 'twin', volumes: { data: { source: claimSource('db-0-data') } } });
    await node.holds(pod, wbps(10));
    await eventually(() => assert.equal(node.api.openWatches, 4));

    const asked = node.api.requests.filter(({ path }) => path.includes('persistentvolume'));
    assert.deepEqual(asked.map(({ path, query }) => query.fieldSelector ?? path).sort(), [
      '/api/v1/persistentvolumes/pv-db-0-data',
      'metadata.name=db-0-data',
      'metadata.name=db-0-data',
    ]);
    node.api.remove(pod);
    node.api.update(twin, ({ status }) => (status.phase = 'Succeeded'));
    await eventually(() => assert.equal(node.api.openWatches, 3));
  });
});
