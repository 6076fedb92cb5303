import assert from 'node:assert/strict';
import { liftIoLimits } from '../../blkio-sidecar/lift.ts';
import { parseDiskCapacity } from '../../blkio-sidecar/disks/capacity-flag.ts';
import { eventually } from '../eventually.ts';
import { recordingLog } from '../fakes/agent-service.ts';
import { mergeRule } from '../fakes/cgroup-kernel.ts';
import { linesOf } from '../fakes/io-cost.ts';
import { sampleValue } from '../samples.ts';
import { useScratch } from '../scratch.ts';
import { storageNode } from './storage-node.ts';

const DISK = '8:0';
const RESERVED = 'kube-ration.io/reserved-read-iops';

describe('the sidecar with reservations', () => {
  const scratch = useScratch();
  let node;
  const qos = () => linesOf(node.tree.ioDir('io.cost.qos'))[DISK];
  const addPod = (name, value) =>
    node.addPod({
      name,
      annotations: { [RESERVED]: value },
      volumes: { data: { device: DISK, className: 'fast' } },
    });

  async function setUp(mode, annotations) {
    node = await storageNode(scratch, mode);
    node.tree.disk('sda', DISK);
    node.api.put({
      ...{ apiVersion: 'storage.k8s.io/v1', kind: 'StorageClass' },
      metadata: {
        name: 'fast',
        annotations: { 'kube-ration.io/max-reserved-read-iops': '300', ...annotations },
      },
    });
  }

  it('tells the later of two pods that the disk is full, and gives it the room when the first has gone', async () => {
    await setUp('v2', { 'kube-ration.io/disk-read-iops': '400' });
    const first = addPod('first', '300');
    const sidecar = await node.start();
    await node.said(first, 'IoReservationApplied');
    const second = addPod('second', '200');
    const [message] = await node.said(second, 'IoReservationPending');
    assert.match(message, /reserved-read-iops 200 .* disk 8:0 has no room/);
    await sidecar.stop();
    node.api.remove(first);
    await node.start();
    await eventually(() => assert.equal(node.api.events(second).at(-1).reason, 'IoReservationApplied'));
  });

  it('shows the disk in its status and metrics, repairs it unasked, and leaves it to lift', async () => {
    await setUp('v2');
    const pod = addPod('db', '100');
    const sidecar = await node.start({ diskCapacity: { 'read-iops': 400n }, resyncMs: 200 });
    await node.said(pod, 'IoReservationApplied');
    const [{ notes, ...disk }] = (await sidecar.report()).status.reservedDisks;
    assert.deepEqual(disk, {
      ...{ device: DISK, name: 'sda', state: 'applied', reason: 'Applied', message: '' },
      ...{ capacity: { 'read-iops': 400, 'write-iops': 400 }, reserved: 0.25, reservable: 0.8 },
    });
    assert.match(notes.join(), /disk-write-iops is not given/);

    mergeRule(node.tree.ioDir('io.cost.qos'), `${DISK} enable=0`);
    const value = async (name, labels) =>
      sampleValue(await sidecar.metrics(), `ration_blkio_disk_${name}`, labels);
    await eventually(async () => assert.equal(await value('repairs_total'), 1));
    assert.equal(await value('reserved_ratio', { device: DISK }), 0.25);
    assert.equal(await value('capacity_too_high', { device: DISK }), 0);
    assert.equal(await value('capacity_operations_per_second', { direction: 'write' }), 400);
    assert.equal(await value('capacity_bytes_per_second'), undefined);

    const { kubeletRoot, procRoot, sysRoot, kernel } = node.tree;
    const lift = () =>
      liftIoLimits({
        ...{
          nodeName: 'here',
          kubeconfig: node.api.kubeconfig,
          stateDir: node.stateDir,
          log: recordingLog(),
        },
        ...{ kubeletRoot, procRoot, sysRoot, cgroupFs: kernel },
      });
    assert.match((await lift()).failures.join(), /stop it first/);
    await sidecar.stop();
    assert.match(qos(), /^enable=1 /);
    assert.deepEqual(await lift(), { lifted: ['disk 8:0: its reservations'], failures: [] });
    assert.match(qos(), /^enable=0 ctrl=auto /);
  });

  for (const [mode, cause] of [
    ['v1', /need cgroup v2/],
    ['v2', /set disk-read-iops on the StorageClass/],
  ]) {
    it(`names the key and the cause: ${cause.source}`, async () => {
      await setUp(mode);
      const pod = addPod('db', '100');
      const sidecar = await node.start();
      const [message] = await node.said(pod, 'IoReservationRefused');
      assert.match(message, /reserved-read-iops/);
      assert.match(message, cause);
      assert.equal((await sidecar.report()).ready, true);
    });
  }
});

describe('--disk-capacity', () => {
  it('takes values as the annotations do, with or without disk-', () => {
    assert.deepEqual(parseDiskCapacity('read-iops=3k, disk-write-bps=125Mi'), {
      'read-iops': 3000n,
      'write-bps': 125n * 2n ** 20n,
    });
  });

  for (const [text, error] of [
    ['', /write KEY=VALUE/],
    ['iops=400', /KEY is one of read-bps, /],
    ['read-iops=3,000', /write KEY=VALUE|read-iops: /],
    ['read-iops=400,read-iops=500', /given twice/],
    ['read-iops=0', /^Error: read-iops: /],
    ['read-bps=max', /^Error: read-bps: /],
  ]) {
    it(`refuses "${text}"`, () => assert.throws(() => parseDiskCapacity(text), error));
  }
});
