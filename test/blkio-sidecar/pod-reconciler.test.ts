import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../eventually.ts';
import { useScratch } from '../scratch.ts';
import { mergeRule } from '../fakes/cgroup-kernel.ts';
import { claimSource } from '../fakes/storage.ts';
import { MI, storageNode, WRITE_BPS } from './storage-node.ts';

const limited = (value) => ({ annotations: { [WRITE_BPS]: value } });
const TEN = `7:1 wbps=${10 * MI}`;

describe('the sidecar loses no limit', () => {
  const scratch = useScratch();

  it("to a volume on the same device while the stricter one's PV cannot be read", async () => {
    const node = await storageNode(scratch);
    const volumes = {
      data: { device: '7:1', ...limited('10Mi') },
      logs: { device: '7:1', ...limited('500Mi') },
    };
    const pod = node.addPod({ volumes });
    const first = await node.start();
    await node.holds(pod, TEN);
    await first.stop();

    node.api.failWith = (request) =>
      JSON.stringify(request).includes('persistentvolumes/pv-db-0-data') && 429;
    const sidecar = await node.start();
    await sidecar.volume({ state: 'pending', reason: 'SharerUnknown' }, 'logs');
    assert.deepEqual(node.rules(pod), [TEN]);
    node.api.annotate(pod.claims.logs, { [WRITE_BPS]: '5Mi' });
    await node.holds(pod, `7:1 wbps=${5 * MI}`);

    node.api.failWith = undefined;
    node.api.annotate(pod.claims.logs, { [WRITE_BPS]: null });
    await node.holds(pod, TEN);
  });

  it('to a PV that it cannot read after a restart, and records an Event that the limit is pending', async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ volumes: { data: { device: '7:1', ...limited('10Mi') } } });
    const first = await node.start();
    await node.said(pod, 'IoLimitApplied');
    await first.stop();

    node.api.failWith = (request) => JSON.stringify(request).includes('persistentvolumes/') && 403;
    const sidecar = await node.start({ pendingGraceMs: 0 });
    const [, warning] = await node.said(pod, 'IoLimitApplied', 'IoLimitPending');
    assert.match(warning, /cannot read PV pv-db-0-data/);
    assert.match(
      await sidecar.metrics(),
      /limit_state\{.*volume="data".*state="pending",reason="ClaimUnknown"\} 1/,
    );
    assert.deepEqual(node.rules(pod), [TEN]);
  });

  it('to an inline volume that is named after a PV', async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod(limited('10Mi'));
    const volumes = join(node.tree.kubeletRoot, 'pods', pod.metadata.uid, 'volumes');
    for (const plugin of ['kubernetes.io~nfs', 'kubernetes.io~empty-dir', 'vendor~flex'])
      node.tree.mount(join(volumes, plugin, 'pv-db-0-data'), { device: '0:77', fsType: 'nfs4' });
    await node.start();
    await node.holds(pod, TEN);
  });

  it("to a claim's bad value when its pod is replaced, across a restart too", async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ volumes: { data: { device: '7:1', ...limited('10Mi') } } });
    const first = await node.start();
    await node.holds(pod, TEN);
    node.api.annotate(pod.claims.data, { [WRITE_BPS]: '20m' });
    node.api.remove(pod);
    await eventually(async () => assert.deepEqual(await first.pods(), []));
    await first.stop();

    const successor = node.addPod({ volumes: { data: { source: claimSource('db-0-data') } } });
    node.tree.mount(node.tree.volumePath(successor, 'pv-db-0-data'), { device: '7:1' });
    await node.start();
    await node.holds(successor, TEN);
  });

  it("to carina's stale numbers when a mount that it has seen goes out of view", async () => {
    const node = await storageNode(scratch);
    const attributes = { 'carina.storage.io/major': '7', 'carina.storage.io/minor': '2' };
    const pod = node.addPod({ ...limited('10Mi'), volumes: { data: { device: '7:1', attributes } } });
    const sidecar = await node.start({ resyncMs: 20 });
    await node.holds(pod, TEN);
    node.tree.unmount(node.tree.volumePath(pod, 'pv-db-0-data'));
    await sidecar.volume({ state: 'pending', reason: 'MountInvisible' });
    assert.deepEqual(node.rules(pod), [TEN]);
  });

  for (const [right, typo, rule] of [
    ['write-iops', 'write-ops', 'wiops'],
    ['read-bps', 'read-ips', 'rbps'],
  ]) {
    it(`to the typo ${typo}, which is as near to another key as to ${right}`, async () => {
      const node = await storageNode(scratch);
      await node.start();
      const pod = node.addPod({ annotations: { [`kube-ration.io/${right}`]: '2000000' } });
      await node.holds(pod, `7:1 ${rule}=2000000`);
      node.api.annotate(pod, { [`kube-ration.io/${right}`]: null, [`kube-ration.io/${typo}`]: '3000000' });
      const [, warning] = await node.said(pod, 'IoLimitApplied', 'IoLimitInvalid');
      assert.match(warning, new RegExp(`write kube-ration.io/${right}\\. The last good value`));
      assert.deepEqual(node.rules(pod), [`7:1 ${rule}=2000000`]);
    });
  }

  it('in silence, under a wrong node name', async () => {
    const node = await storageNode(scratch);
    const sidecar = await node.start({ nodeName: 'csi-node-x7k2p', resyncMs: 20 });
    const readiness = (pattern) =>
      eventually(async () => assert.match((await sidecar.get('/readyz')).body, pattern));
    const pod = node.addPod(limited('10Mi'));
    for (const uid of [randomUUID(), pod.metadata.uid]) mkdirSync(join(node.tree.kubeletRoot, 'pods', uid));
    await readiness(/^ok/);
    // The sidecar's pod has no hostPID, so v2 shows it others' pids as 0.
    node.tree.process(0, pod.container.cgroupsPath);
    await readiness(/none on node "csi-node-x7k2p"; check --node-name/);

    // A rolling update would go on to the next node if it were ready until its first resync.
    await sidecar.stop();
    const next = await node.start({ nodeName: 'csi-node-x7k2p', resyncMs: 3_600_000 });
    const statuses = new Set();
    await eventually(async () => {
      const { status, body } = await next.get('/readyz');
      statuses.add(status);
      assert.match(body, /check --node-name/);
    });
    assert.deepEqual([...statuses], [503]);
  });

  it("of another's, and does not claim to have lifted it", async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod(limited('max'));
    mergeRule(node.ioMaxFile(pod), TEN);
    const sidecar = await node.start();
    const [warning] = await node.said(pod, 'IoLimitUnsupported');
    assert.match(warning, /keeps a write-bps of 10Mi that this sidecar has no record of setting/);
    const [{ state, reason, actual }] = (await sidecar.volume({})).limits;
    assert.deepEqual([state, reason, actual], ['unsupported', 'ForeignLimit', String(10 * MI)]);

    node.api.annotate(pod, { [WRITE_BPS]: '20Mi' });
    await node.holds(pod, `7:1 wbps=${20 * MI}`);
    node.api.annotate(pod, { [WRITE_BPS]: 'max' });
    await node.holds(pod);
  });
});
