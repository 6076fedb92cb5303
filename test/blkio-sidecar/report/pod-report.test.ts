import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { eventually } from '../../eventually.ts';
import { samples, sampleValue } from '../../samples.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { mergeRule } from '../../fakes/cgroup-kernel.ts';
import { MI, storageNode, WRITE_BPS } from '../storage-node.ts';

const annotations = { [WRITE_BPS]: '10Mi' };
const carina = (major, minor) => ({ 'carina.storage.io/major': major, 'carina.storage.io/minor': minor });

describe('the sidecar says what holds, and why not', () => {
  const scratch = useScratch();

  for (const [what, volume, state, reason, message] of [
    ['NFS', { device: '0:52', fsType: 'nfs4' }, 'unsupported', 'NoBlockDevice', /nfs4 has no block device/],
    ['ZFS', { device: '0:53', fsType: 'zfs' }, 'unsupported', 'NoBlockDevice', /zfs has no block device/],
    ['FUSE on a disk', { device: '7:1', fsType: 'fuseblk' }, 'unsupported', 'NoBlockDevice', /fuseblk/],
    ['a mount that it cannot see', {}, 'pending', 'MountInvisible', /HostToContainer/],
    ['a device that sysfs lacks', { device: '8:0' }, 'pending', 'DeviceMissing', /has no 8:0/],
    [
      'a write that the kernel refuses',
      { device: '7:1', refuse: true },
      'unsupported',
      'KernelRefused',
      /ENODEV/,
    ],
    [
      'a write that does not stick',
      { device: '7:1', ignore: true },
      'pending',
      'ReadBackDiffers',
      /does not hold/,
    ],
  ]) {
    it(`reports ${what} as ${state} in an Event, a metric and the status, and limits the next volume`, async () => {
      const node = await storageNode(scratch);
      if (volume.refuse) node.tree.kernel.refusedDevices.add('7:1');
      if (volume.ignore) node.tree.kernel.ignoredDevices.add('7:1');
      const pod = node.addPod({ annotations, volumes: { data: volume, logs: { device: '7:2' } } });
      const sidecar = await node.start({ pendingGraceMs: 0, resyncMs: 20 });

      assert.match((await sidecar.volume({ state, reason })).message, message);
      const [said] = await node.said(
        pod,
        state === 'pending' ? 'IoLimitPending' : 'IoLimitUnsupported',
        'IoLimitApplied',
      );
      assert.match(said, message);
      assert.equal(
        sampleValue(await sidecar.metrics(), 'ration_blkio_limit_state', { volume: 'data', state, reason }),
        1,
      );
      assert.deepEqual(node.rules(pod), [`7:2 wbps=${10 * MI}`]);
    });
  }

  it('reports a cgroup without io.max', async () => {
    const node = await storageNode(scratch);
    rmSync(node.ioMaxFile(node.addPod({ annotations })));
    const volume = await (await node.start()).volume({ state: 'unsupported', reason: 'NoIoController' });
    assert.match(volume.message, /io\.max: ENOENT; the io controller is off/);
  });

  it('stays up and unready on a node with no io controller or a wrong kubelet root', async () => {
    const node = await storageNode(scratch, 'v1');
    node.tree.unmount(node.tree.trees[0].path);
    node.addPod({ annotations });
    const sidecar = await node.start({ kubeletRoot: scratch.dir() });
    await sidecar.volume({ state: 'pending', reason: 'NodeUnreadable' });
    assert.match((await sidecar.get('/readyz')).body, /io or blkio controller[^]*--kubelet-root/);
  });

  it('says nothing of the moment before a new pod is mounted, and acts when its sandbox appears', async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ annotations, volumes: { data: { attributes: carina('7', '3') } } });
    node.api.update(pod, ({ status }) => (status.phase = 'Pending'));
    await (await node.start()).volume({ state: 'pending', reason: 'NotMounted' });
    node.tree.mount(node.tree.volumePath(pod, 'pv-db-0-data'), { device: '7:1' });
    node.tree.container(node.runtime, pod, 'sandbox');

    const [message] = await node.said(pod, 'IoLimitApplied');
    assert.match(message, /on 7:1: write-bps 10Mi .*attributes say 7:3, but the live device is 7:1/);
    assert.deepEqual(
      node.tree.kernel.writes.map(({ line }) => line),
      [`7:1 wbps=${10 * MI}`],
    );
  });

  it("falls back on carina's numbers where a running pod's mount is not to be seen", async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ annotations, volumes: { data: { attributes: carina('7', '3') } } });
    const { notes } = await (await node.start()).volume({ state: 'applied', devices: ['7:3'] });
    assert.match(notes.join(), /no mount is visible/);
    assert.deepEqual(node.rules(pod), [`7:3 wbps=${10 * MI}`]);
  });

  it('answers a limit on a pod without storage, or on a volume that is none', async () => {
    const node = await storageNode(scratch);
    await node.start();
    const volumes = { tmp: { source: { configMap: {} } } };
    const quiet = node.addPod({ name: 'quiet', volumes });
    const [whole] = await node.said(
      node.addPod({ name: 'whole', annotations, volumes }),
      'IoLimitUnsupported',
    );
    const named = node.addPod({ name: 'named', annotations: { [`tmp.${WRITE_BPS}`]: '1Mi' }, volumes });
    assert.match(whole, /has no PVC or CSI volume/);
    assert.match((await node.said(named, 'IoLimitUnsupported'))[0], /volume "tmp": only PVCs, CSI volumes/);
    await node.said(quiet);
  });

  it('gives two partitions of one disk the stricter limit, and says whose it is', async () => {
    const node = await storageNode(scratch);
    for (const n of [1, 2]) node.tree.blockDevice(`loop1/loop1p${n}`, `259:${299 + n}`);
    const pod = node.addPod({
      annotations: { ...annotations, [`constructor.${WRITE_BPS}`]: '4Mi' },
      volumes: { data: { device: '259:300' }, constructor: { device: '259:301' } },
    });
    const { limits, notes } = await (await node.start()).volume({ state: 'applied', devices: ['7:1'] });
    assert.deepEqual([limits[0].wanted, limits[0].actual], [String(10 * MI), String(4 * MI)]);
    assert.match(notes.join(), /259:300 is a partition.*the stricter write-bps of "constructor" wins: 4Mi/);
    node.api.annotate(pod, { [`constructor.${WRITE_BPS}`]: 'max' });
    await node.holds(pod, `7:1 wbps=${10 * MI}`);
  });

  it("shows the kernel's value in the status, not its own memory of it", async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ annotations });
    const sidecar = await node.start();
    await node.said(pod, 'IoLimitApplied');
    node.tree.kernel.ignoredDevices.add('7:1');
    mergeRule(node.ioMaxFile(pod), '7:1 wbps=999');
    const { state, limits } = await sidecar.volume({});
    assert.deepEqual([state, limits[0].actual], ['pending', '999']);
  });

  it('does not take its own write for drift, nor wait long for one that blocks', async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' } });
    const sidecar = await node.start();
    await sidecar.volume({ state: 'applied' });
    const { kernel } = node.tree;
    const write = kernel.writeLine.bind(kernel);
    let unblock;
    kernel.writeLine = (...args) => write(...args).then(() => new Promise((resolve) => (unblock = resolve)));
    scratch.defer(() => unblock?.());
    const shown = async () => {
      const [{ wanted, actual, state }] = (await sidecar.pods())[0].volumes[0].limits;
      return [wanted / MI, actual / MI, state];
    };

    node.api.annotate(pod, { [WRITE_BPS]: '20Mi' });
    await node.holds(pod, `7:1 wbps=${20 * MI}`);
    assert.deepEqual(await shown(), [10, 10, 'applied']);
    const asked = shown();
    unblock();
    assert.deepEqual(await asked, [20, 20, 'applied']);
  });

  it('exports limits, usage and pressure, and drops the series with the pod', async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod({ annotations: { ...annotations, 'kube-ration.io/read-iops': '300' } });
    writeTree(node.tree.ioDir(pod.cgroup), {
      'io.stat': '254:0 rbytes=9 wbytes=9 rios=9 wios=9\n7:1 rbytes=1 wbytes=4096 rios=3 wios=4\n',
      'io.pressure': 'some avg10=0.00 total=1500000\nfull avg10=0.00 total=0\n',
    });
    const sidecar = await node.start();
    await sidecar.volume({ state: 'applied' });
    await sidecar.metrics();
    const page = await sidecar.metrics();
    const labels = { namespace: 'shop', pod: 'db-0', volume: 'data', device: '7:1' };
    const value = (name, direction) => sampleValue(page, `ration_blkio_${name}`, { ...labels, direction });
    assert.deepEqual(
      [
        value('limit_bytes_per_second', 'write'),
        value('limit_bytes_per_second', 'read'),
        value('limit_operations_per_second', 'read'),
      ],
      [10 * MI, undefined, 300],
    );
    assert.deepEqual([value('bytes_total', 'write'), value('operations_total', 'read')], [4096, 3]);
    assert.equal(samples(page, 'ration_blkio_bytes_total', { volume: 'data' }).length, 2);
    assert.equal(sampleValue(page, 'ration_blkio_pressure_seconds_total', { kind: 'some' }), 1.5);

    node.api.remove(pod);
    await eventually(async () => assert.doesNotMatch(await sidecar.metrics(), /db-0/));
  });
});
