import assert from 'node:assert/strict';
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import sinon from 'sinon';
import { eventually } from '../../eventually.ts';
import { sampleValue } from '../../samples.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { NriRuntime } from '../../fakes/nri-runtime.ts';
import { runningClock } from '../../fakes/running-clock.ts';
import { claimSource, putClaim } from '../../fakes/storage.ts';
import { MI, storageNode, WRITE_BPS } from '../storage-node.ts';

const CEILING = 'kube-ration.io/max-write-bps';

describe('a limit is one budget', () => {
  const scratch = useScratch();
  let node;

  /** A cgroup's write-bps, in MiB. */
  function mibOf(cgroup, device = '7:1') {
    const file = join(
      node.tree.ioDir(cgroup),
      node.tree.mode === 'v2' ? 'io.max' : 'blkio.throttle.write_bps_device',
    );
    const text = existsSync(file) ? readFileSync(file, 'utf8') : '';
    const [, bytes] = new RegExp(`^${device} (?:.*wbps=)?(\\d+)`, 'm').exec(text) ?? [];
    return bytes && bytes / MI;
  }
  const hold = (cgroups, ...mib) =>
    eventually(() =>
      assert.deepEqual(
        cgroups.map((each) => mibOf(each)),
        mib,
      ),
    );

  /** Has a cgroup's counters rise faster than any limit. */
  function keepBusy(cgroup, device = '7:1') {
    let count = 0;
    const timer = setInterval(() => {
      count += 100 * MI;
      const v1 = `${device} Write ${count}\n`;
      writeTree(node.tree.ioDir(cgroup), {
        'io.stat': `${device} wbytes=${count} wios=${count}\n`,
        'blkio.throttle.io_service_bytes': v1,
        'blkio.throttle.io_serviced': v1,
      });
    }, 20);
    scratch.defer(() => clearInterval(timer));
  }

  /** Gives the highest sum of these cgroups' throttles after any write from now on. */
  function watchSum(cgroups) {
    const { kernel } = node.tree;
    const write = kernel.writeLine.bind(kernel);
    let most = 0;
    kernel.writeLine = async (...args) => {
      await write(...args);
      most = Math.max(
        most,
        cgroups.reduce((sum, each) => sum + (mibOf(each) ?? 0), 0),
      );
    };
    return () => most;
  }

  function cappedClaim(annotations = { [CEILING]: '100Mi' }) {
    const storageClass = node.api.put({ kind: 'StorageClass', metadata: { name: 'capped', annotations } });
    putClaim(node.api, 'common', { className: 'capped' });
    return storageClass;
  }

  function onClaim(name, annotations) {
    const pod = node.addPod({ name, annotations, volumes: { data: { source: claimSource('common') } } });
    node.tree.mount(node.tree.volumePath(pod, 'pv-common'), { device: '7:1' });
    return pod;
  }

  /** A pod on v1 with a sandbox and `count` containers, which its status names. */
  function withContainers(count, annotations) {
    const pod = node.addPod({ annotations });
    const containers = Array.from({ length: count }, (_, i) =>
      node.tree.container(node.runtime, pod, `c${i}`),
    );
    node.api.update(pod, ({ status }) => {
      status.containerStatuses = containers.map(({ id }, i) => ({
        name: `c${i}`,
        containerID: `containerd://${id}`,
        state: { running: {} },
      }));
    });
    return { pod, sandbox: pod.container.cgroupsPath, cgroups: containers.map((each) => each.cgroupsPath) };
  }

  describe('for a pod on cgroup v1', () => {
    beforeEach(async () => (node = await storageNode(scratch, 'v1')));

    it('goes whole to an only container, and no counter is polled', async () => {
      const clock = runningClock(scratch);
      const { pod, sandbox, cgroups } = withContainers(1, { [WRITE_BPS]: '100Mi' });
      const sidecar = await node.start();
      await hold([sandbox, ...cgroups], 100, 100);
      await node.said(pod, 'IoLimitApplied');
      assert.equal((await sidecar.volume({})).limits[0].shares, undefined);
      const read = sinon.spy(node.tree.kernel, 'read');
      await clock.tickAsync(5000);
      assert.equal(read.callCount, 0);
    });

    it('is not divided with a cgroup that the runtime has leaked, unless a container may be starting', async () => {
      const { pod, cgroups } = withContainers(1, { [WRITE_BPS]: '100Mi' });
      node.tree.container(node.runtime, pod, 'leaked');
      await node.start();
      await hold(cgroups, 100);
      node.api.update(pod, ({ spec }) => (spec.ephemeralContainers = [{ name: 'debugger' }]));
      await hold(cgroups, 49);
    });

    it('is divided by demand, in bytes and operations, with one Event and a true status', async () => {
      const annotations = { [WRITE_BPS]: '100Mi', 'kube-ration.io/write-iops': '10000' };
      const { pod, sandbox, cgroups } = withContainers(2, annotations);
      const most = watchSum([sandbox, ...cgroups]);
      const sidecar = await node.start({ resyncMs: 50 });
      await hold([sandbox, ...cgroups], 2, 49, 49);
      keepBusy(cgroups[1]);
      await hold([sandbox, ...cgroups], 2, 2, 96);
      const iops = (cgroup) =>
        readFileSync(join(node.tree.ioDir(cgroup), 'blkio.throttle.write_iops_device'), 'utf8');
      await eventually(() => assert.deepEqual(cgroups.map(iops), ['7:1 200\n', '7:1 9600\n']));

      const [{ wanted, actual, shares }] = (await sidecar.volume({ state: 'applied' })).limits;
      assert.deepEqual([wanted / MI, actual / MI], [100, 98]);
      assert.equal(shares.find(({ cgroup }) => cgroup.endsWith(cgroups[1])).actual, String(96 * MI));
      const page = await sidecar.metrics();
      assert.equal(sampleValue(page, 'ration_blkio_limit_bytes_per_second', { direction: 'write' }), 98 * MI);
      assert.equal(sampleValue(page, 'ration_blkio_drift_repairs_total'), 0);
      assert.equal(most(), 100);
      await node.said(pod, 'IoLimitApplied');

      rmSync(node.tree.ioDir(cgroups[0]), { recursive: true });
      await hold([sandbox, cgroups[1]], 100, 100);
      node.api.annotate(pod, { [WRITE_BPS]: null });
      await hold([sandbox, cgroups[1]], undefined, undefined);
    });

    it('has a share for a new container before it starts, taken from the others', async () => {
      const nri = await NriRuntime.listen(join(node.tree.root, 'nri.sock'), node.runtime);
      scratch.defer(() => nri.stop());
      const { pod, cgroups } = withContainers(1, { [WRITE_BPS]: '100Mi' });
      await node.start({ nriSocket: nri.socketPath });
      await hold(cgroups, 100);
      await eventually(() => assert.ok(nri.plugin));
      const next = node.tree.container(node.runtime, pod, 'next');
      const most = watchSum([...cgroups, next.cgroupsPath]);
      await nri.event('StartContainer', next);
      assert.deepEqual([mibOf(cgroups[0]), mibOf(next.cgroupsPath), most()], [49, 49, 98]);
    });

    it('gives no share less than the floor, and says once that their sum is then over the limit', async () => {
      const { pod, cgroups } = withContainers(3, { 'kube-ration.io/read-bps': '2Mi', [WRITE_BPS]: '2Mi' });
      const sidecar = await node.start();
      await hold(cgroups, 1, 1, 1);
      const reasons = async () => (await sidecar.volume({})).limits.map(({ reason }) => reason);
      assert.deepEqual(await reasons(), ['FloorOverBudget', 'DirectIoOnly']);
      rmSync(node.tree.ioDir(cgroups[0]), { recursive: true });
      await eventually(async () => assert.deepEqual(await reasons(), ['Applied', 'DirectIoOnly']));
      node.tree.container(node.runtime, pod, 'c0');
      await eventually(async () => assert.deepEqual(await reasons(), ['FloorOverBudget', 'DirectIoOnly']));
      await sidecar.stop();
      assert.match((await node.said(pod, 'IoLimitApplied', 'IoLimitPartial'))[1], /the node's floor/);
    });

    it('divides whole limits that it finds in each container', async () => {
      const { sandbox, cgroups } = withContainers(2, { [WRITE_BPS]: '100Mi' });
      for (const cgroup of [sandbox, ...cgroups])
        writeTree(node.tree.ioDir(cgroup), { 'blkio.throttle.write_bps_device': `7:1 ${100 * MI}\n` });
      await node.start();
      await hold([sandbox, ...cgroups], 2, 49, 49);
    });

    it("covers the cgroup outside the pod's in which Kata does a VM's IO", async () => {
      const pod = node.addPod({ annotations: { [WRITE_BPS]: '100Mi' } });
      const { id, cgroupsPath } = pod.container;
      rmSync(node.tree.ioDir(cgroupsPath), { recursive: true });
      for (const path of [`${pod.cgroup}/kata_${id}`, `/kata_overhead/${id}`]) node.tree.cgroup(path);
      await node.start();
      await hold([`/kata_overhead/${id}`], 100);
    });
  });

  describe('for a ceiling', () => {
    beforeEach(async () => (node = await storageNode(scratch)));

    it('is never exceeded as pods come, work and go, and as it is lowered', async () => {
      const storageClass = cappedClaim();
      const a = onClaim('a');
      await node.start();
      await hold([a.cgroup], 100);
      const b = onClaim('b');
      const cgroups = [a.cgroup, b.cgroup];
      const most = watchSum(cgroups);
      await hold(cgroups, 50, 50);
      keepBusy(a.cgroup);
      await hold(cgroups, 96, 4);
      node.api.annotate(storageClass, { [CEILING]: '50Mi' });
      await hold(cgroups, 48, 2);

      // Deleted by force, it may still run.
      node.api.remove(b);
      await sleep(600);
      await hold(cgroups, 48, 2);
      rmSync(node.tree.ioDir(b.cgroup), { recursive: true });
      await hold([a.cgroup], 50);
      assert.equal(most(), 100);
      await node.said(a, 'IoLimitApplied', 'IoLimitApplied');
    });

    it('does not keep the sidecar from stopping while pods wait for their turns', async () => {
      cappedClaim();
      const pods = ['a', 'b', 'c', 'd'].map((name) => onClaim(name));
      const sidecar = await node.start();
      await hold(
        pods.map(({ cgroup }) => cgroup),
        25,
        25,
        25,
        25,
      );
      const { kernel } = node.tree;
      const write = kernel.writeLine.bind(kernel);
      let release;
      const released = new Promise((resolve) => (release = resolve));
      const stub = sinon
        .stub(kernel, 'writeLine')
        .callsFake((...args) => released.then(() => write(...args)));
      for (const pod of pods) node.api.annotate(pod, { 'kube-ration.io/read-iops': '500' });
      await eventually(() => assert.ok(stub.called));
      await sleep(300);
      const stopped = sidecar.stop();
      release();
      await stopped;
      const edited = () => pods.filter((pod) => node.rules(pod).join().includes('riops=500')).length;
      assert.equal(edited(), 1);
      assert.ok(sidecar.log.lines.every(({ level }) => level !== 'error'));
      await node.start();
      await eventually(() => assert.equal(edited(), 4));
    });

    it("is not divided while the pods' own limits fit under it, and keeps each within its own", async () => {
      cappedClaim();
      const [a, b] = [onClaim('a', { [WRITE_BPS]: '30Mi' }), onClaim('b', { [WRITE_BPS]: '70Mi' })];
      const sidecar = await node.start();
      await hold([a.cgroup, b.cgroup], 30, 70);
      assert.equal((await sidecar.volume({})).limits[0].shares, undefined);
      node.api.annotate(b, { [WRITE_BPS]: 'max' });
      for (const { cgroup } of [a, b]) keepBusy(cgroup);
      await eventually(async () => assert.equal((await sidecar.volume({})).limits[0].shares.length, 1));
      await hold([a.cgroup, b.cgroup], 30, 70);
      node.api.annotate(a, { [WRITE_BPS]: '10Mi' });
      await hold([a.cgroup, b.cgroup], 10, 90);
    });

    it('is one for each volume, also where two volumes lie on one disk', async () => {
      cappedClaim();
      const own = (name) => node.addPod({ name, volumes: { data: { device: '7:1', className: 'capped' } } });
      const pods = [own('a'), own('b')];
      await node.start();
      await hold(
        pods.map(({ cgroup }) => cgroup),
        100,
        100,
      );
    });

    it('keeps its shares over a restart, and raises none while a pod that holds one cannot be placed', async () => {
      cappedClaim();
      const [a, b] = [onClaim('a'), onClaim('b')];
      const cgroups = [a.cgroup, b.cgroup];
      const first = await node.start();
      await hold(cgroups, 50, 50);
      await first.stop();
      keepBusy(a.cgroup);
      node.tree.unmount(node.tree.volumePath(b, 'pv-common'));
      const most = watchSum(cgroups);

      const second = await node.start({ resyncMs: 50 });
      await second.volume({ state: 'pending', reason: 'SharerUnknown' });
      await sleep(600);
      await hold(cgroups, 50, 50);
      node.tree.mount(node.tree.volumePath(b, 'pv-common'), { device: '7:1' });
      await hold(cgroups, 96, 4);
      await second.volume({ state: 'applied' });
      assert.equal(most(), 100);
      await node.said(a, 'IoLimitApplied');
    });

    it('keeps nothing back for a pod that has lost its mount and its limits in a reboot', async () => {
      cappedClaim();
      const [a, b] = [onClaim('a'), onClaim('b')];
      const first = await node.start();
      await hold([a.cgroup, b.cgroup], 50, 50);
      await first.stop();
      for (const { cgroup } of [a, b]) writeTree(node.tree.ioDir(cgroup), { 'io.max': '' });
      node.tree.unmount(node.tree.volumePath(b, 'pv-common'));
      await node.start();
      await hold([a.cgroup, b.cgroup], 100, undefined);
    });

    it('does not spin on shares that cannot be lowered', async () => {
      const storageClass = cappedClaim();
      const [a, b] = [onClaim('a'), onClaim('b')];
      await node.start();
      await hold([a.cgroup, b.cgroup], 50, 50);
      let refused = 0;
      node.tree.kernel.writeLine = () => Promise.reject(new Error(`EIO ${++refused}`));
      node.api.annotate(storageClass, { [CEILING]: '50Mi' });
      await eventually(() => assert.ok(refused > 0));
      await sleep(1000);
      assert.ok(refused < 100, `${refused} writes were tried`);
    });

    it('raises no share while another cannot be lowered', async () => {
      cappedClaim();
      const [a, b] = [onClaim('a'), onClaim('b')];
      const sidecar = await node.start({ resyncMs: 400 });
      await hold([a.cgroup, b.cgroup], 50, 50);
      const { kernel } = node.tree;
      const write = kernel.writeLine.bind(kernel);
      let refused = 0;
      kernel.writeLine = (path, line) =>
        path === node.ioMaxFile(b) && ++refused ? Promise.reject(new Error('EIO')) : write(path, line);
      keepBusy(a.cgroup);
      await eventually(() => assert.ok(refused > 1));
      await hold([a.cgroup, b.cgroup], 50, 50);
      await eventually(async () =>
        assert.equal((await sidecar.volume({})).limits[0].actual, String(50 * MI)),
      );
      kernel.writeLine = write;
      await hold([a.cgroup, b.cgroup], 96, 4);
    });
  });

  for (const [profile, copies, mib] of [
    ['with one copy of its data', 1, [96, 4]],
    ['that mirrors its data', 2, [100, 100]],
  ]) {
    it(`for the two devices of a btrfs ${profile}`, async () => {
      node = await storageNode(scratch);
      const dir = join(node.tree.sysRoot, 'fs/btrfs/uuid');
      writeTree(dir, {
        'allocation/data/disk_total': `${copies * 8}\n`,
        'allocation/data/total_bytes': '8\n',
      });
      mkdirSync(join(dir, 'devices'));
      for (const member of [node.tree.blockDevice('xb', '8:16'), node.tree.blockDevice('xc', '8:32')])
        symlinkSync(member, join(dir, 'devices', basename(member)));
      const pod = node.addPod({ annotations: { [WRITE_BPS]: '100Mi' }, volumes: { data: {} } });
      node.tree.mount(node.tree.volumePath(pod, 'pv-db-0-data'), {
        device: '0:60',
        fsType: 'btrfs',
        source: '/dev/xb',
      });
      keepBusy(pod.cgroup, '8:16');
      await node.start();
      await eventually(() => assert.deepEqual([mibOf(pod.cgroup, '8:16'), mibOf(pod.cgroup, '8:32')], mib));
    });
  }
});
