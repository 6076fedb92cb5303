import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { eventually } from '../eventually.ts';
import { Service } from '../lab/service.ts';
import { sampleValue } from '../samples.ts';
import { startSidecarAsItsPod } from './as-its-pod.ts';
import { podSlice } from './pod-slice.ts';
import { FIO_IMAGE, Vm } from './vm.ts';

/** Low, so that the disk is the limit even on a busy machine under emulation. */
const IOPS = 100;
const RESERVED = 60;
const ROOT = '/sys/fs/cgroup';

const capacity = (iops) => ({
  'kube-ration.io/disk-read-iops': `${iops}`,
  'kube-ration.io/disk-read-bps': '100Mi',
});
const reading = (depth) =>
  `exec fio --name=read --filename=/dev/data --rw=randread --bs=4k --direct=1 --ioengine=libaio --iodepth=${depth} ` +
  '--time_based --runtime=1h --eta=never --thread';

describe('a reservation on cgroup v2 under systemd', function () {
  // Each test goes on from the one before.
  this.bail(true);
  const vm = Vm.current();
  const until = (check) => eventually(check, vm.patience);
  let namespace, storageClass, agent, halves, volumes, disk, db, noisy, service;

  const reserve = (value, pod = db) => vm.annotate(pod, { 'kube-ration.io/reserved-read-iops': value });
  const metric = async (name, labels) => sampleValue(await agent.metrics(), `ration_blkio_${name}`, labels);
  const hasEvent = (pod, reason, message) =>
    until(async () => {
      const events = (await vm.events(pod)).filter((event) => event.reason === reason);
      assert.match(events.map((event) => event.message).join('\n'), message);
    });

  /** Every line for the disk in the files of io.cost and in all weights. */
  async function kernel() {
    const names = ['--include=io.cost.*', '--include=io.weight'];
    const { stdout } = await vm.machine.attempt(['grep', '-rs', ...names, `^${disk} `, ROOT]);
    return stdout.replaceAll(ROOT, '').trim().split('\n').sort();
  }

  /** The parts of the disk's IOPS that each reader gets over some seconds. */
  async function measure() {
    const dirs = [podSlice(db).dir, podSlice(noisy).dir, `${ROOT}/system.slice`];
    const script = `sample() { grep -h -e '^${disk} ' -e '^[0-9.]* [0-9.]*$' /proc/uptime "$@"; }
      sample "$@"; sleep 4; sample "$@"`;
    const text = await vm.run(['sh', '-ec', script, 'sh', ...dirs.map((dir) => `${dir}/io.stat`)]);
    const [start, end] = [...text.matchAll(/^([\d.]+) /gm)].map(([, seconds]) => Number(seconds));
    const reads = [...text.matchAll(/rios=(\d+)/g)].map(([, count]) => Number(count));
    assert.equal(reads.length, 2 * dirs.length, text);
    const partOf = (i) => (reads[dirs.length + i] - reads[i]) / (end - start) / IOPS;
    return { db: partOf(0), noisy: partOf(1), services: partOf(2) };
  }

  /** Tried again, since the machine may stall. With equal weights the database would get a quarter of the disk. */
  const isProtected = () =>
    until(async () => {
      const parts = await measure();
      assert.ok(parts.db >= (0.9 * RESERVED) / IOPS, inspect(parts));
      assert.ok(parts.noisy >= 0.15 && parts.services >= 0.05, inspect(parts));
    });

  async function isRestored() {
    assert.deepEqual(
      (await kernel()).map((line) => /^\S+ (enable=\d )?ctrl=\w+/.exec(line)?.[0] ?? line),
      [`/io.cost.model:${disk} ctrl=auto`, `/io.cost.qos:${disk} enable=0 ctrl=auto`],
    );
  }

  before(async () => {
    namespace = await vm.namespace();
    storageClass = await vm.storageClass({
      annotations: { ...capacity(IOPS), 'kube-ration.io/max-reserved-read-iops': '100' },
    });
    halves = await vm.splitDisk({ on: 'lvm' });
    [disk] = halves[0].disks;
    await halves[0].holdTo({ iops: IOPS });
    agent = await startSidecarAsItsPod(vm);
    volumes = await Promise.all(
      halves.map((half) => vm.csiVolume({ namespace, storageClass, disk: half, block: true })),
    );
    const start = (name, data, depth, limits) =>
      vm.startPod({ name, namespace, image: FIO_IMAGE, volumes: { data }, script: reading(depth), limits });
    [db, noisy] = await Promise.all([
      start('db', volumes[0], 16, { memory: '512Mi' }),
      start('noisy', volumes[1], 64),
    ]);
    // What the test starts in the VM is in system.slice.
    const argv = ['dd', `if=${halves[1].path}`, 'of=/dev/null', 'bs=4k', 'iflag=direct'];
    service = await new Service(vm.machine, { name: 'a service that reads', argv }).start();
    await agent.ready();
  });

  afterEach(function () {
    if (this.currentTest.state === 'failed') console.error(agent.log().split('\n').slice(-30).join('\n'));
  });

  after(async () => {
    await agent?.stop();
    await service?.stop();
    await halves?.[0].holdTo({});
    await namespace?.delete();
    for (const each of [...(volumes ?? []), ...(halves ?? [])]) await each.release();
    if (storageClass) await vm.delete(storageClass);
  });

  it('is needed: without one, the deepest queue takes the disk', async () => {
    await until(async () => {
      const parts = await measure();
      assert.ok(parts.noisy > 0.6 && parts.db > 0.1 && parts.services < 0.03, inspect(parts));
    });
    assert.deepEqual(await kernel(), ['']);
  });

  it("holds through LVM, and leaves a part to the noisy pod and to the node's services", async () => {
    await reserve(`${RESERVED}`);
    await hasEvent(db, 'IoReservationApplied', new RegExp(`on ${disk}: reserved-read-iops ${RESERVED}`));
    await isProtected();
    assert.equal(await metric('disk_reserved_ratio', { device: disk }), RESERVED / IOPS);
  });

  it("holds against a later one that has no room, and against systemd's weights and its reload", async () => {
    await reserve('30', noisy);
    await hasEvent(noisy, 'IoReservationPending', /reserved-read-iops 30 .* has no room/);

    const setProperty = (...args) => vm.run(['systemctl', 'set-property', '--runtime', ...args]);
    await setProperty('kubepods-besteffort.slice', 'IOWeight=10000');
    await setProperty(podSlice(db).unit, `IODeviceWeight=/dev/block/${disk} 1`);
    await vm.run(['systemctl', 'daemon-reload']);
    await until(async () => assert.ok((await metric('disk_repairs_total')) > 0));
    await isProtected();
    await setProperty('kubepods-besteffort.slice', 'IOWeight=');
    await setProperty(podSlice(db).unit, 'IODeviceWeight=');
    await reserve(null, noisy);
  });

  it('is reported as defeated by a capacity that is twice too high', async () => {
    assert.equal(await metric('disk_capacity_too_high', { device: disk }), 0);
    await vm.annotate(storageClass, capacity(2 * IOPS));
    await hasEvent(
      db,
      'IoReservationPending',
      /does not hold: disk \S+ was saturated at \d\d% of its stated/,
    );
    assert.equal(await metric('disk_capacity_too_high', { device: disk }), 1);
  });

  it('leaves nothing behind when it is removed', async () => {
    await reserve(null);
    await until(isRestored);
  });

  it("waits while someone else's io.cost is on", async () => {
    const setQos = (words) => vm.run(['tee', `${ROOT}/io.cost.qos`], { input: `${disk} ${words}` });
    await setQos('enable=1 min=50 max=50');
    const theirs = await kernel();
    await reserve(`${RESERVED}`);
    await hasEvent(db, 'IoReservationRefused', /something else has turned on io.cost/);
    assert.deepEqual(await kernel(), theirs);
    await setQos('enable=0 ctrl=auto');
    await until(async () => assert.match((await kernel()).join('\n'), /enable=1 .* max=95/));
  });

  it('outlasts the sidecar, and leaves nothing behind after ration lift', async () => {
    await agent.stop();
    const { stdout, stderr } = await vm.ration(['lift', '--agent=blkio', '--state-dir', agent.stateDir]);
    assert.equal(stdout + stderr, `lifted disk ${disk}: its reservations\n`);
    await isRestored();
  });
});
