import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { useScratch } from '../scratch.ts';
import { CAPACITY, diskNode, SDA, SDB } from './disks/disk-node.ts';

const iops = (value) => ({ 'read-iops': value });
const OFF = /^enable=0 ctrl=auto /;
const THEIRS = 'enable=1 rpct=95 rlat=5000 wpct=95 wlat=5000 min=50 max=150';

describe('the disk reconciler', () => {
  const scratch = useScratch();
  let node, sidecar, db;

  function gets(pod, least, device) {
    const actual = node.iopsOf(pod.cgroup, device);
    assert.ok(actual >= least, `it gets ${actual} IOPS, not ${least}`);
  }

  /** By a poll of the sidecar that was started last. */
  async function isRestored(device) {
    await node.latest.poll();
    assert.match(node.qos(device), OFF);
    assert.match(node.model(device), /^ctrl=auto /);
    assert.deepEqual(node.weights(device), {});
  }

  beforeEach(async () => {
    node = diskNode(scratch);
    sidecar = await node.start();
    db = node.pod();
  });

  describe('a reservation', () => {
    it('turns on io.cost for its own disk only, with the capacity as the model', async () => {
      const capacity = {
        'read-iops': 400n,
        'write-iops': 300n,
        'read-bps': 20_000_000n,
        'write-bps': 9_000_000n,
      };
      const [result] = await sidecar.results(db, iops(300), { capacity });
      assert.deepEqual(result, { volume: 'data', key: 'read-iops', disks: [SDA], held: 300n });
      assert.equal(
        node.model(),
        'ctrl=user model=linear rbps=20000000 rseqiops=400 rrandiops=400 wbps=9000000 wseqiops=300 wrandiops=300',
      );
      assert.match(node.qos(), /^enable=1 ctrl=user rpct=0.00 .* min=95.00 max=95.00$/);
      assert.ok(node.tree.kernel.writes.every(({ line }) => line.startsWith(`${SDA} `)));
      assert.match(node.tree.kernel.writes.at(-1).line, /enable=1/);
      gets(db, 300);
    });

    for (const qos of ['guaranteed', 'burstable', 'besteffort']) {
      it(`of a ${qos} pod holds against neighbours of every class with the highest default weight`, async () => {
        const pod = node.pod(qos);
        const others = ['guaranteed', 'burstable', 'besteffort'].map((each) => node.pod(each).cgroup);
        for (const path of [...others, '/system.slice', '/kubepods.slice/kubepods-besteffort.slice'])
          node.write(path, 'io.weight', 'default 10000');
        assert.equal(await sidecar.reserve(pod, iops(320)), 'Applied');
        gets(pod, 320);
      });
    }

    it('follows pods as they come and go', async () => {
      await sidecar.reserve(db, iops(300));
      const neighbours = Array.from({ length: 20 }, () => node.pod());
      assert.ok(node.iopsOf(db.cgroup) < 300, 'their default weights count');
      await sidecar.poll();
      gets(db, 300);
      for (const pod of neighbours) node.remove(pod);
      await sidecar.poll();
      gets(db, 300);
      assert.deepEqual(sidecar.changed, []);
    });

    it("leaves the node's services and a busy neighbour a part, however many pods are idle", async () => {
      const [neighbour] = Array.from({ length: 30 }, () => node.pod('besteffort'));
      for (const path of [db.cgroup, neighbour.cgroup, '/system.slice/kubelet.service']) node.use(path);
      await sidecar.reserve(db, iops(320));
      gets({ cgroup: '/system.slice' }, 0.05 * 400);
      gets(neighbour, 0.04 * 400);
    });

    it("finds the way to pods under kubelet's --cgroup-root, beside a service", async () => {
      const pod = { uid: db.uid, cgroup: `/node/k8s/kubepods/burstable/pod${db.uid}` };
      for (const path of [pod.cgroup, '/node/runtime', '/node/k8s/kubepods/besteffort'])
        node.tree.cgroup(path);
      await sidecar.reserve(pod, iops(300));
      gets(pod, 300);
      await (await node.start()).reserve(pod, {});
      await isRestored();
    });

    it('writes nothing while nothing changes', async () => {
      await sidecar.reserve(db, iops(300));
      node.tree.kernel.writes = [];
      await sidecar.poll();
      const restarted = await node.start();
      await restarted.poll();
      await restarted.reserve(db, iops(300));
      assert.deepEqual(node.tree.kernel.writes, []);
    });

    it('that a tenant turns on and off does not stall the disk each time', async () => {
      for (let i = 0; i < 3; i++) for (const values of [iops(100), {}]) await sidecar.reserve(db, values);
      assert.equal(node.tree.kernel.writes.filter(({ path }) => path.includes('io.cost.')).length, 2);
      await isRestored();
    });

    it('costs a node without any no file and no write', async () => {
      assert.deepEqual(await sidecar.results(db, {}), []);
      sidecar.forget(db.uid);
      await sidecar.poll();
      assert.deepEqual(await node.lift(), { lifted: [], failures: [] });
      assert.deepEqual(readdirSync(node.stateDir), ['blkio.state']);
      assert.deepEqual(node.tree.kernel.writes, []);
    });

    it('is taken in full on each disk below a volume, and moves with the volume', async () => {
      const dm = node.tree.stackedDevice('dm-0', '253:0', [
        node.tree.blockDevice('sda/sda1', '8:1'),
        node.disks.sdb,
      ]);
      const [{ disks }] = await sidecar.results(db, iops(300), { devices: ['253:0'] });
      assert.deepEqual(disks, [SDA, SDB]);
      for (const disk of disks) gets(db, 300, disk);
      rmSync(join(dm, 'slaves/sda1'));
      await sidecar.poll();
      await isRestored(SDA);
      gets(db, 300, SDB);
      assert.deepEqual(sidecar.changed, [db.uid]);
    });

    it('stays while its volume is unresolved', async () => {
      await sidecar.reserve(db, iops(300));
      const cgroup = node.tree.ioDir(db.cgroup);
      await sidecar.reconcile({ uid: db.uid, cgroup, requests: [], unresolved: ['data'] });
      await sidecar.poll();
      gets(db, 300);
      sidecar.forget(db.uid);
      await sidecar.idle();
      await isRestored();
      assert.deepEqual(sidecar.podUids(), []);
    });
  });

  describe('the capacity', () => {
    it('comes from the flag where the class gives none', async () => {
      sidecar = await node.start({ capacity: CAPACITY });
      await sidecar.reserve(db, iops(100), { capacity: { 'read-iops': 900n } });
      assert.match(node.model(), /rbps=20000000 rseqiops=900 .* wrandiops=400$/);
    });

    it('is the lowest where classes differ, and the status says so', async () => {
      await sidecar.reserve(db, iops(100));
      await sidecar.reserve(node.pod(), iops(100), { capacity: { ...CAPACITY, 'read-iops': 800n } });
      assert.match(node.model(), /rrandiops=400 /);
      const [{ notes, reserved }] = sidecar.status();
      assert.deepEqual(notes, ['its classes differ on disk-read-iops, so the lowest counts']);
      assert.equal(reserved, 0.5);
    });

    it('for writes is that for reads if only that is given, so that writes are not free', async () => {
      await sidecar.reserve(db, iops(100), { capacity: { 'read-iops': 400n } });
      assert.match(node.model(), /rbps=0 rseqiops=400 rrandiops=400 wbps=0 wseqiops=400 wrandiops=400$/);
      assert.equal(sidecar.status()[0].notes.length, 3);
    });

    it('must be known for the key that is reserved', async () => {
      const [{ condition }] = await sidecar.results(
        db,
        { 'write-iops': 100 },
        { capacity: { 'read-iops': 400n } },
      );
      assert.deepEqual([condition.state, condition.reason], ['unsupported', 'CapacityUnknown']);
      assert.match(condition.message, /set disk-write-iops on the StorageClass, or --disk-capacity/);
      assert.deepEqual(node.tree.kernel.writes, []);
    });

    it('is written in digits, however large', async () => {
      const capacity = { 'read-bps': 2n ** 64n - 2n };
      assert.equal(await sidecar.reserve(db, { 'read-bps': 1 }, { capacity }), 'Applied');
      assert.match(node.model(), /rbps=9007199254740991 /);
    });
  });

  describe('a node without io.cost', () => {
    for (const mode of ['v1', 'hybrid']) {
      it(`is named as cgroup v1 on ${mode}`, async () => {
        node = diskNode(scratch, mode);
        const [{ condition }] = await (await node.start()).results(node.pod(), iops(100));
        assert.deepEqual([condition.state, condition.reason], ['unsupported', 'CgroupV1']);
        assert.deepEqual(node.tree.kernel.writes, []);
      });
    }

    it("is named by the kernel's option", async () => {
      rmSync(node.tree.ioDir('io.cost.qos'));
      const [{ condition }] = await sidecar.results(db, iops(100));
      assert.equal(condition.reason, 'NoIoCost');
      assert.match(condition.message, /CONFIG_BLK_CGROUP_IOCOST/);
    });
  });

  describe('an overbooked disk', () => {
    let late;

    beforeEach(async () => {
      late = node.pod('guaranteed');
      await sidecar.reserve(db, iops(200));
      assert.equal(await sidecar.reserve(late, iops(200)), 'Overbooked');
    });

    it('keeps the earlier reservation, and grants the later when room comes', async () => {
      gets(db, 200);
      const [{ condition, held }] = await sidecar.results(late, iops(200));
      assert.deepEqual([condition.state, held], ['pending', 0n]);
      assert.match(
        condition.message,
        /disk 8:0 has no room for 200, which is 50% of it with disk-read-iops 400/,
      );
      await sidecar.reserve(db, iops(120));
      assert.deepEqual(sidecar.changed, [late.uid]);
      assert.equal(await sidecar.reserve(late, iops(200)), 'Applied');
      gets(late, 200);
      gets(db, 120);
    });

    it('has room once the earlier pod has lost its cgroup', async () => {
      node.remove(db);
      await sidecar.poll();
      gets(late, 200);
    });

    it('keeps the old value of a reservation whose raise has no room', async () => {
      await sidecar.reserve(late, iops(100));
      const [{ condition, held }] = await sidecar.results(db, iops(250));
      assert.match(condition.message, /The 200 granted before still holds$/);
      assert.equal(held, 200n);
      assert.equal(await sidecar.reserve(late, iops(100)), 'Applied');
      gets(db, 200);
      gets(late, 100);
    });

    it('keeps the order over a restart', async () => {
      const restarted = await node.start();
      assert.deepEqual(restarted.podUids().sort(), [db.uid, late.uid].sort());
      assert.equal(await restarted.reserve(late, iops(200)), 'Overbooked');
      gets(db, 200);
    });

    it("keeps the order over a reboot, and leaves alone the disk that now has the old one's number", async () => {
      node.tree.reboot();
      const restarted = await node.start();
      await restarted.poll();
      await restarted.reserve(late, iops(200), { devices: [SDB] });
      assert.equal(await restarted.reserve(db, iops(200), { devices: [SDB] }), 'Applied');
      assert.equal(await restarted.reserve(late, iops(200), { devices: [SDB] }), 'Overbooked');
      gets(db, 200, SDB);
      assert.equal(node.qos(SDA), undefined);
    });

    it('gives no room to a volume that moves to it, though that is older', async () => {
      const mover = node.pod();
      await sidecar.reserve(mover, iops(200), { devices: [SDB] });
      await sidecar.reserve(db, {});
      assert.equal(await sidecar.reserve(mover, iops(200)), 'Overbooked');
      gets(late, 200);
    });
  });

  it("counts a volume's larger part of IOPS and bytes, and adds reads to writes", async () => {
    await sidecar.reserve(db, { 'read-iops': 100, 'read-bps': 8_000_000, 'write-iops': 100 });
    assert.equal(sidecar.status()[0].reserved, 0.65);
    gets(db, 0.65 * 400);
  });

  describe('drift', () => {
    for (const [what, path, file, line] of [
      ['a changed weight', '/kubepods.slice', 'io.weight', `${SDA} 1`],
      ['a removed weight', '/system.slice', 'io.weight', `${SDA} default`],
      ['a changed model', '/', 'io.cost.model', `${SDA} rrandiops=9000`],
      ['a changed rate', '/', 'io.cost.qos', `${SDA} max=400`],
      ['io.cost turned off', '/', 'io.cost.qos', `${SDA} enable=0 ctrl=auto`],
    ]) {
      it(`is repaired and counted: ${what}`, async () => {
        await sidecar.reserve(db, iops(300));
        const kernel = () => [node.qos(), node.model(), node.weights()];
        const before = kernel();
        node.write(path, file, line);
        assert.notDeepEqual(kernel(), before);
        await sidecar.poll();
        assert.deepEqual(kernel(), before);
        assert.equal(sidecar.repairs, 1);
      });
    }

    it('is not counted when a new pod changes the weights', async () => {
      await sidecar.reserve(db, iops(100));
      await sidecar.reserve(node.pod(), iops(150));
      assert.equal(sidecar.repairs, 0);
    });
  });

  describe('a write that fails', () => {
    it('is reported with its cause, and tried again', async () => {
      node.tree.kernel.failWith = (path) => path.endsWith('io.weight') && 'EROFS';
      const [{ condition, held }] = await sidecar.results(db, iops(300));
      assert.deepEqual([condition.reason, held], ['WriteFailed', 0n]);
      assert.match(condition.message, /mount the cgroup tree read-write/);
      assert.match(node.qos(), OFF);
      node.tree.kernel.failWith = undefined;
      await sidecar.poll();
      assert.deepEqual(sidecar.changed, [db.uid]);
      gets(db, 300);
    });

    it('silently is found by the read-back', async () => {
      node.tree.kernel.ignoredDevices.add(SDA);
      assert.equal(await sidecar.reserve(db, iops(300)), 'WriteFailed');
    });

    it("because a neighbour's cgroup has just gone is no failure", async () => {
      const neighbour = node.pod();
      node.tree.kernel.failWith = (path) =>
        path.includes(neighbour.cgroup) && (node.remove(neighbour), 'ENODEV');
      assert.equal(await sidecar.reserve(db, iops(300)), 'Applied');
    });

    it('at any point leaves a record from which the next sidecar restores the disk', async () => {
      await sidecar.reserve(db, iops(300));
      await sidecar.reserve(db, {});
      await sidecar.poll();
      for (let left = node.tree.kernel.writes.length - 1; left >= 0; left--) {
        let writes = 0;
        node.tree.kernel.failWith = () => writes++ >= left && 'EIO';
        const dying = await node.start();
        await dying.reserve(db, iops(300));
        await dying.reserve(db, {});
        await dying.poll();
        node.tree.kernel.failWith = undefined;
        await node.start();
        await isRestored();
      }
    });
  });

  describe('what was there before', () => {
    it('comes back when the last reservation goes', async () => {
      node.write('/', 'io.cost.model', `${SDA} rbps=77`);
      node.write('/', 'io.cost.qos', `${SDA} rlat=1234`);
      node.write('/system.slice', 'io.weight', `${SDA} 500`);
      const kernel = () => [node.qos(), node.model(), node.weights()];
      const [before, other] = [kernel(), node.pod()];
      await sidecar.reserve(db, iops(100));
      await sidecar.reserve(other, iops(100));
      await sidecar.reserve(db, {});
      gets(other, 100);
      const restarted = await node.start();
      restarted.forget(other.uid);
      await restarted.poll();
      assert.deepEqual(kernel(), before);
      assert.deepEqual(restarted.status(), []);
    });

    it('comes back on lift, and the next sidecar reserves again', async () => {
      await sidecar.reserve(db, iops(300));
      assert.deepEqual(await node.lift(), { lifted: ['disk 8:0: its reservations'], failures: [] });
      assert.match(node.qos(), OFF);
      assert.deepEqual(node.weights(), {});
      assert.deepEqual((await node.lift()).lifted, []);
      await (await node.start()).reserve(db, iops(300));
      gets(db, 300);
    });

    it('is left alone if someone else has turned io.cost on, until they turn it off', async () => {
      node.write('/', 'io.cost.qos', `${SDA} ${THEIRS}`);
      assert.equal(await sidecar.reserve(db, iops(100)), 'IoCostInUse');
      await node.lift();
      assert.deepEqual(node.tree.kernel.writes, []);
      node.write('/', 'io.cost.qos', `${SDA} enable=0`);
      await sidecar.poll();
      gets(db, 100);
    });

    it('gives way to someone who sets io.cost up later', async () => {
      await sidecar.reserve(db, iops(100));
      node.write('/', 'io.cost.qos', `${SDA} ${THEIRS}`);
      node.write('/', 'io.cost.model', `${SDA} rbps=77`);
      const theirs = [node.qos(), node.model()];
      await sidecar.poll();
      assert.equal(await sidecar.reserve(db, iops(100)), 'IoCostInUse');
      assert.deepEqual([node.qos(), node.model(), node.weights()], [...theirs, {}]);
    });
  });

  describe('the state file', () => {
    const path = () => join(node.stateDir, 'disks.state');

    it('must be saved before a disk is written to, while earlier reservations are still repaired', async () => {
      await sidecar.reserve(db, iops(300));
      const obstacle = join(node.stateDir, '.disks.state.tmp');
      mkdirSync(obstacle);
      node.write('/kubepods.slice', 'io.weight', `${SDA} 1`);
      const other = node.pod();
      assert.equal(await sidecar.reserve(other, iops(100), { devices: [SDB] }), 'StateNotSaved');
      assert.match(sidecar.problem, /cannot save/);
      assert.equal(node.qos(SDB), undefined);
      assert.equal(await sidecar.reserve(db, iops(300)), 'Applied');
      gets(db, 300);
      rmSync(obstacle, { recursive: true });
      await sidecar.poll();
      gets(other, 100, SDB);
      assert.equal(sidecar.problem, undefined);
    });

    it('is written again if it is deleted', async () => {
      await sidecar.reserve(db, iops(300));
      const text = readFileSync(path(), 'utf8');
      rmSync(path());
      await sidecar.poll();
      assert.equal(readFileSync(path(), 'utf8'), text);
    });

    it('may be lost: the disk is still known as ours, to a sidecar and to lift', async () => {
      await sidecar.reserve(db, iops(300));
      await sidecar.reserve(node.pod(), iops(300), { devices: [SDB] });
      rmSync(path());
      const restarted = await node.start();
      assert.equal(await restarted.reserve(db, iops(300)), 'Applied');
      await restarted.reserve(db, {});
      await isRestored(SDA);
      assert.deepEqual((await node.lift()).lifted, ['disk 8:16: its reservations']);
      await isRestored(SDB);
    });

    it('is left untouched if it is corrupt, and so is the kernel', async () => {
      await sidecar.reserve(db, iops(300));
      writeFileSync(path(), 'garbage');
      const restarted = await node.start();
      const [{ condition }] = await restarted.results(db, iops(100));
      assert.match(condition.message, /disks\.state is corrupt/);
      assert.match(restarted.problem, /is corrupt/);
      assert.equal(readFileSync(path(), 'utf8'), 'garbage');
      gets(db, 300);
    });
  });

  describe('sidecars for different drivers', () => {
    let a, b;

    beforeEach(async () => {
      [a, b] = [await node.start({ instance: 'blkio-a' }), await node.start({ instance: 'blkio-b' })];
    });

    it('share one disk, agree on its weights, and restore it after the last', async () => {
      const [other, late] = [node.pod('besteffort'), node.pod()];
      await Promise.all([a.reserve(db, iops(150)), b.reserve(other, iops(150))]);
      assert.equal(await b.reserve(late, iops(150)), 'Overbooked');
      node.tree.kernel.writes = [];
      await Promise.all([a.poll(), b.poll()]);
      assert.deepEqual(node.tree.kernel.writes, []);
      for (const pod of [db, other]) gets(pod, 150);
      await a.reserve(db, {});
      await b.poll();
      assert.deepEqual(b.changed, [late.uid]);
      for (const pod of [late, other]) await b.reserve(pod, {});
      await isRestored();
    });

    it('each keep their own volume of one pod', async () => {
      await a.reserve(db, iops(100), { volume: 'one' });
      await b.reserve(db, iops(200), { volume: 'two' });
      gets(db, 300);
      await a.reserve(db, {});
      assert.equal(a.status()[0].reserved, 0.5);
    });

    it('hand their reservations to the sidecar that has taken over their state', async () => {
      await a.reserve(db, iops(100));
      rmSync(join(node.stateDir, 'blkio-a.state'));
      const renamed = await node.start({ instance: 'blkio-a+c' });
      assert.deepEqual(renamed.podUids(), [db.uid]);
      await renamed.reserve(db, {});
      await isRestored();
    });
  });
});
