import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { samples } from '../../samples.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { storageNode, WRITE_BPS } from '../storage-node.ts';

const READ_BPS = 'kube-ration.io/read-bps';
const annotations = { [READ_BPS]: '10Mi', [WRITE_BPS]: '10Mi' };

const reasonsIn = (page) =>
  ['read-bps', 'write-bps'].flatMap((key) =>
    ['Applied', 'DirectIoOnly', 'AppliedLate', 'DeviceUnverified'].filter(
      (reason) => samples(page, 'ration_blkio_limit_state', { key, state: 'applied', reason }).length > 0,
    ),
  );

describe('the sidecar says where IO gets past an applied limit', () => {
  const scratch = useScratch();

  for (const [what, mode, mount, message, controllers] of [
    ['cgroup v1', 'v1', {}, /cgroup v1 does not limit buffered writes/],
    ['a filesystem without cgroup writeback', 'v2', { fsType: 'vfat' }, /buffered writes to vfat/],
    ['ext4 that journals its data', 'v2', { options: 'rw,data=journal' }, /buffered .* data=journal/],
    ['cgroup v2 without the memory controller', 'v2', {}, /buffered writes need the memory/, 'io pids\n'],
  ]) {
    it(`on ${what}, for writes alone, in the reason, the metric and the Event`, async () => {
      const node = await storageNode(scratch, mode);
      if (controllers) writeTree(node.tree.ioDir('/'), { 'cgroup.controllers': controllers });
      const pod = node.addPod({ annotations, volumes: { data: { device: '7:1', ...mount } } });
      const sidecar = await node.start();
      assert.match((await sidecar.volume({ state: 'applied', reason: 'DirectIoOnly' })).message, message);
      assert.deepEqual(reasonsIn(await sidecar.metrics()), ['Applied', 'DirectIoOnly']);
      assert.match((await node.said(pod, 'IoLimitApplied'))[0], message);
    });
  }

  it('and says nothing of the kind on cgroup v2 and ext4', async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ annotations });
    await (await node.start()).volume({ state: 'applied', reason: 'Applied', escapes: [] });
    assert.doesNotMatch((await node.said(pod, 'IoLimitApplied'))[0], /buffered/);
  });

  it("where only carina's attributes name the device", async () => {
    const node = await storageNode(scratch);
    const attributes = { 'carina.storage.io/major': '7', 'carina.storage.io/minor': '3' };
    const pod = node.addPod({ annotations, volumes: { data: { attributes } } });
    const sidecar = await node.start();
    await node.said(pod, 'IoLimitApplied', 'IoLimitPartial');
    assert.deepEqual(reasonsIn(await sidecar.metrics()), ['DeviceUnverified', 'DeviceUnverified']);
  });

  describe('where a container did IO before its limit', () => {
    const hasRead = (node, { cgroupsPath }) =>
      writeTree(node.tree.ioDir(cgroupsPath), { 'blkio.throttle.io_service_bytes': '7:1 Read 4096\n' });

    function restart(node, pod, old) {
      rmSync(node.tree.ioDir(old.cgroupsPath), { recursive: true });
      const next = node.tree.container(node.runtime, pod, 'main');
      node.api.update(pod, ({ status }) => {
        status.containerStatuses = [{ name: 'main', containerID: `containerd://${next.id}`, state: {} }];
      });
      return next;
    }

    it('having restarted while the sidecar was down, until it is replaced', async () => {
      const node = await storageNode(scratch, 'v1');
      const pod = node.addPod({ annotations: { [READ_BPS]: '10Mi' } });
      const first = await node.start();
      await node.said(pod, 'IoLimitApplied');
      await first.stop();
      const late = restart(node, pod, pod.container);
      hasRead(node, late);

      const second = await node.start();
      await second.volume({ state: 'applied', reason: 'AppliedLate' });
      assert.match((await node.said(pod, 'IoLimitApplied', 'IoLimitPartial'))[1], /did IO before its limit/);
      restart(node, pod, late);
      await second.volume({ state: 'applied', reason: 'Applied' });
    });

    it('as its claim was read late', async () => {
      const node = await storageNode(scratch, 'v1');
      const pod = node.addPod({ volumes: { data: { device: '7:1', annotations: { [READ_BPS]: '10Mi' } } } });
      hasRead(node, restart(node, pod, pod.container));
      node.api.remove(pod.claims.data);
      // It shows that the pod has had a pass.
      node.api.annotate(pod, { [WRITE_BPS]: 'much' });
      const sidecar = await node.start();
      await node.said(pod, 'IoLimitInvalid');
      node.api.put(pod.claims.data);
      await sidecar.volume({ state: 'applied', reason: 'AppliedLate' });
    });

    it('but not where the limit was asked for later', async () => {
      const node = await storageNode(scratch, 'v1');
      const pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' } });
      hasRead(node, restart(node, pod, pod.container));
      const sidecar = await node.start();
      await node.said(pod, 'IoLimitApplied');
      node.api.annotate(pod, { [READ_BPS]: '10Mi' });
      await node.said(pod, 'IoLimitApplied', 'IoLimitApplied');
      assert.deepEqual(reasonsIn(await sidecar.metrics()), ['Applied', 'DirectIoOnly']);
    });
  });
});
