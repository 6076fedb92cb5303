import assert from 'node:assert/strict';
import { basename } from 'node:path';
import { MIB } from '../device-plugin/gpu-pod.ts';
import { eventually } from '../eventually.ts';
import { checkCeiling } from '../node/shared-budget.ts';
import { samples, sampleValue } from '../samples.ts';
import { startSidecarAsItsPod } from './as-its-pod.ts';
import { podSlice } from './pod-slice.ts';
import { FIO_IMAGE, Vm } from './vm.ts';

const LIMIT = MIB;
/** Each kind of storage, as a volume of the one pod: pods are slow to start under emulation. */
const KINDS = {
  ext4: {},
  xfs: { fs: 'xfs' },
  btrfs: { fs: 'btrfs' },
  'btrfs-pair': { fs: 'btrfs', on: 'two-disks' },
  lvm: { on: 'lvm' },
  partition: { on: 'partition' },
  'high-minor': { on: 'high-minor' },
  raw: { block: true },
};

const A_USERS_CGROUP = '/sys/fs/cgroup/private';

const DEBUG_STATS = '/sys/module/blk_cgroup/parameters/blkcg_debug_stats';

const key = (volume, name) => `${volume}.kube-ration.io/${name}`;
const rule = ({ rbps = 'max', wbps = 'max', riops = 'max', wiops = 'max' }) =>
  `rbps=${rbps} wbps=${wbps} riops=${riops} wiops=${wiops}`;

describe('ration blkio on cgroup v2 under systemd', function () {
  // The tests share a pod, so after one failure the rest would each wait out their patience.
  this.bail(true);
  const vm = Vm.current();
  const volumes = {};
  let namespace, storageClass, agent, pod, twin, slice;

  /** The lines of the pod's `io.max`, by device. */
  async function ioMax() {
    const lines = (await vm.read(`${slice.dir}/io.max`)).matchAll(/^(\S+) (.*)$/gm);
    return Object.fromEntries([...lines].map(([, device, limits]) => [device, limits]));
  }

  /** The devices that must carry a volume's limit. */
  const throttled = (name) => (name === 'lvm' ? [volumes.lvm.device] : volumes[name].disks);

  /** Waits until `io.max` holds the limit of each of `KINDS`, the `more` lines, and nothing else. */
  function expectLines(more = {}) {
    const devices = Object.keys(KINDS).flatMap(throttled);
    const lines = { ...Object.fromEntries(devices.map((one) => [one, rule({ wbps: LIMIT })])), ...more };
    return eventually(async () => assert.deepEqual(await ioMax(), lines), vm.patience);
  }

  const writeIoMax = (line) => vm.run(['tee', `${slice.dir}/io.max`], { input: line });

  /** Writes to all volumes at once, and gives the seconds until each had it on disk. */
  async function writeToAll(mib) {
    const jobs = Object.keys(KINDS).map((name) => {
      // A raw device's page cache is one inode, whose writeback is charged to whoever dirtied it first.
      const file = volumes[name].block ? `/dev/${name} oflag=direct` : `/mnt/${name}/file`;
      const dd = `dd if=/dev/zero of=${file} bs=1M count=${mib} conv=fsync status=none`;
      return `(read start _ </proc/uptime; ${dd} && read end _ </proc/uptime && echo ${name} $start $end) &`;
    });
    const output = await vm.exec(pod, 'main', ['sh', '-c', `${jobs.join('\n')} wait`]);
    const lines = [...output.matchAll(/^(\S+) (\S+) (\S+)$/gm)];
    return Object.fromEntries(lines.map(([, name, start, end]) => [name, end - start]));
  }

  /** The sum of a series over a volume's devices. */
  const total = (metrics, series, volume, direction) =>
    throttled(volume)
      .map((device) => sampleValue(metrics, `ration_blkio_${series}`, { volume, device, direction }))
      .reduce((sum, value) => sum + value);

  before(async () => {
    namespace = await vm.namespace();
    await vm.run(['install', '--directory', '--mode=700', '--owner=1000', A_USERS_CGROUP]);
    agent = await startSidecarAsItsPod(vm, ['--resync-seconds', '5']);
    storageClass = await vm.storageClass();
    await Promise.all(
      Object.entries({ ...KINDS, spare: {}, common: { block: true, storageClass } }).map(
        async ([name, options]) => {
          volumes[name] = await vm.csiVolume({ namespace, ...options });
        },
      ),
    );
    await agent.ready();
    const annotations = Object.fromEntries(Object.keys(KINDS).map((name) => [key(name, 'write-bps'), '1Mi']));
    [pod, twin] = await Promise.all([
      vm.startPod({ name: 'tenant', namespace, image: FIO_IMAGE, volumes, annotations }),
      vm.startPod({
        name: 'twin',
        namespace,
        image: FIO_IMAGE,
        volumes: { common: volumes.common, tmp: { emptyDir: {} } },
      }),
    ]);
    slice = podSlice(pod);
  });

  afterEach(function () {
    if (this.currentTest.state === 'failed') console.error(agent.log().split('\n').slice(-30).join('\n'));
  });

  after(async () => {
    await agent?.stop();
    await vm.run(['rmdir', A_USERS_CGROUP]);
    await namespace?.delete();
    await Promise.all(Object.values(volumes).map((volume) => volume.release()));
    if (storageClass) await vm.delete(storageClass);
  });

  it('runs with no capability, in a cgroup namespace that hides the pods', async () => {
    assert.match(await vm.read(`/proc/${agent.pid}/status`), /^CapEff:\s+0+$/m);
    const inside = ['nsenter', '--cgroup', `--target=${agent.pid}`];
    assert.match(await vm.run([...inside, 'cat', '/proc/self/mountinfo']), / \/\.\.\S* \/sys\/fs\/cgroup /);
  });

  describe("the pod's slice", () => {
    it('gets one line for each limited device, and its containers get none', async () => {
      await expectLines();
      const scopes = await vm.run(['find', slice.dir, '-mindepth', '2', '-name', 'io.max']);
      const files = scopes.trim().split('\n');
      assert.equal(files.length, 2, 'the sandbox and the container');
      assert.equal(await vm.run(['cat', ...files]), '');
    });

    it('has a line for a logical volume, and none for the disk under it', async () => {
      const lines = await ioMax();
      assert.equal(lines[volumes.lvm.device], rule({ wbps: LIMIT }));
      assert.equal(lines[volumes.lvm.disks[0]], undefined);
    });

    it("has a line for a partition's disk, and none for the partition", async () => {
      const lines = await ioMax();
      assert.equal(lines[volumes.partition.disks[0]], rule({ wbps: LIMIT }));
      assert.equal(lines[volumes.partition.device], undefined);
    });

    it('has a line for each device of a btrfs, whose mount shows none of them', async () => {
      const mount = await vm.exec(pod, 'main', ['grep', ' /mnt/btrfs-pair ', '/proc/self/mountinfo']);
      assert.match(mount.split(' ')[2], /^0:/);
      const lines = await ioMax();
      const both = volumes['btrfs-pair'].disks.map((device) => lines[device]);
      assert.deepEqual(both, [rule({ wbps: LIMIT }), rule({ wbps: LIMIT })]);
    });

    it('has a line for a minor above 255', async () => {
      const { device } = volumes['high-minor'];
      assert.ok(device.split(':')[1] > 255, device);
      assert.equal((await ioMax())[device], rule({ wbps: LIMIT }));
    });
  });

  // A slow machine only adds time, so lower bounds cannot fail on one. That the pod was charged for the
  // bytes shows that they passed through its throttle, whatever the machine's speed.
  describe('writes', () => {
    const WRITTEN_MIB = 8;
    let seconds, metrics;

    before(async () => {
      await expectLines();
      seconds = await writeToAll(WRITTEN_MIB);
      metrics = await agent.metrics();
    });

    for (const name of Object.keys(KINDS))
      it(`are held and counted when ${KINDS[name].block ? 'direct' : 'buffered'}, on ${name}`, () => {
        const least = (0.8 * WRITTEN_MIB * MIB) / (LIMIT * throttled(name).length);
        assert.ok(seconds[name] >= least, `${WRITTEN_MIB} MiB took ${seconds[name]} s, less than ${least} s`);
        const counted = total(metrics, 'bytes_total', name, 'write');
        assert.ok(counted >= WRITTEN_MIB * MIB, `the pod was charged for ${counted} bytes`);
      });

    it('count on a logical volume, and not again on the disk that is named for it', async () => {
      const {
        device,
        disks: [disk],
      } = volumes.lvm;
      const below = samples(metrics, 'ration_blkio_bytes_total', { device: disk, direction: 'write' });
      assert.deepEqual(
        below.filter(({ value }) => value > 0),
        [],
      );
      const name = basename((await vm.run(['readlink', `/sys/dev/block/${disk}`])).trim());
      assert.equal(sampleValue(metrics, 'ration_blkio_device_info', { device, disk: name }), 1);
    });

    it("show in the pod's IO pressure", async () => {
      const reported = sampleValue(metrics, 'ration_blkio_pressure_seconds_total', {
        pod: 'tenant',
        kind: 'some',
      });
      const kernel = /^some .*total=(\d+)/.exec(await vm.read(`${slice.dir}/io.pressure`))[1] / 1e6;
      assert.ok(reported > 0 && reported <= kernel, `${reported} s reported, ${kernel} s in the kernel`);
    });
  });

  describe('while the pod runs', () => {
    it('holds direct reads to an IOPS limit, and counts each operation and byte', async () => {
      await vm.annotate(pod, { [key('raw', 'read-iops')]: '100' });
      await expectLines({ [volumes.raw.device]: rule({ wbps: LIMIT, riops: 100 }) });
      const earlier = await agent.metrics();
      const job = '--name=job --filename=/dev/raw --rw=randread --direct=1 --invalidate=0 --number_ios=300';
      const report = await vm.exec(pod, 'main', [
        'fio',
        '--output-format=json',
        '--bs=4k',
        ...job.split(' '),
      ]);
      const [{ read }] = JSON.parse(report).jobs;
      const later = await agent.metrics();

      assert.ok(read.runtime >= 2400, `300 reads took ${read.runtime} ms`);
      const grown = (series) => total(later, series, 'raw', 'read') - total(earlier, series, 'raw', 'read');
      assert.deepEqual([grown('operations_total'), grown('bytes_total')], [300, 300 * 4096]);
      assert.equal(total(later, 'limit_operations_per_second', 'raw', 'read'), 100);
      await vm.annotate(pod, { [key('raw', 'read-iops')]: null });
      await expectLines();
    });

    it('counts a pod with no limit, with its pressure and the time that io.cost holds it back', async () => {
      const { device } = volumes.common;
      const set = (file, line) => vm.run(['tee', file], { input: line });
      const setCost = (file, line) => set(`/sys/fs/cgroup/io.cost.${file}`, `${device} ${line}`);
      const earlier = await agent.metrics();
      try {
        await set(DEBUG_STATS, '1');
        await setCost('model', `ctrl=user model=linear rbps=${100 * MIB} rseqiops=20 rrandiops=20`);
        await setCost('qos', 'enable=1 ctrl=user rpct=0 wpct=0 min=100 max=100');
        await vm.exec(twin, 'main', 'dd if=/dev/common of=/dev/null bs=4k count=60 iflag=direct'.split(' '));
        // The kernel adds up io.cost's times on a timer.
        await eventually(async () => {
          const later = await agent.metrics();
          const grown = (series, labels) => {
            const value = (page) => sampleValue(page, `ration_blkio_${series}`, { pod: 'twin', ...labels });
            return value(later) - (value(earlier) ?? 0);
          };
          const reads = { volume: 'common', device, direction: 'read' };
          assert.deepEqual([grown('operations_total', reads), grown('bytes_total', reads)], [60, 60 * 4096]);
          assert.ok(grown('pressure_seconds_total', { kind: 'some' }) > 0);
          assert.ok(grown('cost_throttled_seconds_total', { device, kind: 'wait' }) > 0);
          const used = grown('cost_usage_seconds_total', { device });
          assert.ok(Math.abs(used - 60 / 20) < 0.3, `${used} s of the disk's time`);
        }, vm.patience);
      } finally {
        await setCost('qos', 'enable=0 ctrl=auto');
        await setCost('model', 'ctrl=auto');
        await set(DEBUG_STATS, '0');
      }
    });

    it('sets, changes and removes the limits of a running pod', async () => {
      const annotate = (values) =>
        vm.annotate(pod, Object.fromEntries(Object.entries(values).map(([k, v]) => [key('spare', k), v])));
      const { device } = volumes.spare;

      await annotate({ 'read-bps': '20Mi', 'write-bps': '10M', 'read-iops': '2k', 'write-iops': '500' });
      await expectLines({ [device]: rule({ rbps: 20 * MIB, wbps: 10e6, riops: 2000, wiops: 500 }) });
      await annotate({ 'read-bps': 'max', 'write-bps': '5Gi', 'read-iops': null });
      await expectLines({ [device]: rule({ wbps: 5 * 1024 * MIB, wiops: 500 }) });
      await annotate({ 'read-bps': null, 'write-bps': null, 'write-iops': null });
      await expectLines();
    });

    it('puts back limits that something else has changed or removed', async () => {
      const repairs = async () =>
        Number(/^ration_blkio_drift_repairs_total (\d+)/m.exec(await agent.metrics())[1]);
      const earlier = await repairs();
      for (const [index, value] of ['max', 50 * MIB].entries()) {
        await writeIoMax(`${volumes.ext4.device} wbps=${value}`);
        await eventually(async () => assert.equal(await repairs(), earlier + index + 1), vm.patience);
        await expectLines();
      }
    });

    it("leaves another writer's line alone, and another writer's key on a line of its own", async () => {
      const { spare, ext4 } = volumes;
      await writeIoMax(`${spare.device} wbps=${7 * MIB}`);
      await writeIoMax(`${ext4.device} riops=700`);
      const foreign = { [spare.device]: rule({ wbps: 7 * MIB }) };

      await vm.annotate(pod, { [key('ext4', 'write-bps')]: null });
      await expectLines({ ...foreign, [ext4.device]: rule({ riops: 700 }) });
      await vm.annotate(pod, { [key('ext4', 'write-bps')]: '1Mi' });
      await expectLines({ ...foreign, [ext4.device]: rule({ wbps: LIMIT, riops: 700 }) });

      await writeIoMax(`${spare.device} wbps=max`);
      await writeIoMax(`${ext4.device} riops=max`);
      await expectLines();
    });

    it("divides a class's ceiling between two pods on one claim, by their demand", async () => {
      const shareOf = async ([each]) => {
        const line = new RegExp(`^${volumes.common.device} .*wbps=(\\d+)`, 'm');
        return Number(line.exec(await vm.read(`${podSlice(each).dir}/io.max`))?.[1]);
      };
      const writers = [pod, twin].map((each) => [each, 'main']);
      await checkCeiling(vm, { storageClass, volume: volumes.common, path: '/dev/common', writers, shareOf });
      await expectLines();
    });

    it('holds root filesystems and emptyDirs to a scratch limit, and says when a stricter one wins', async () => {
      const disk = (await vm.run(['stat', '-c', '%Hr:%Lr', '/dev/vda'])).trim();
      const holds = (mib) =>
        eventually(async () => {
          const line = new RegExp(`^${disk} (.*)$`, 'm').exec(await vm.read(`${podSlice(twin).dir}/io.max`));
          assert.equal(line?.[1], mib && rule({ wbps: mib * MIB }));
        }, vm.patience);
      const ofNamespace = { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace.name } };
      const CEILING = 'kube-ration.io/max-scratch-write-bps';

      await vm.annotate(twin, { 'kube-ration.io/scratch-write-bps': '3Mi' });
      await holds(3);
      await vm.annotate(ofNamespace, { [CEILING]: '2Mi' });
      await holds(2);
      for (const file of ['/file', '/mnt/tmp/file']) {
        const dd = `dd if=/dev/zero of=${file} bs=1M count=6 conv=fsync status=none`;
        const script = `read start _ </proc/uptime; ${dd} && read end _ </proc/uptime && echo $start $end`;
        const [start, end] = (await vm.exec(twin, 'main', ['sh', '-c', script])).split(' ');
        assert.ok(end - start >= 2.4, `6 MiB to ${file} took ${end - start} s`);
      }
      await vm.annotate(twin, { [key('tmp', 'write-bps')]: '1Mi' });
      await holds(1);
      await eventually(async () => {
        const said = (await vm.events(twin)).map(({ message }) => message).join('\n');
        assert.match(said, /"\(scratch\)".*Namespace.*the stricter write-bps of "tmp" wins: 1Mi/);
      }, vm.patience);

      await vm.annotate(ofNamespace, { [CEILING]: null });
      await vm.annotate(twin, { 'kube-ration.io/scratch-write-bps': null, [key('tmp', 'write-bps')]: null });
      await holds(undefined);
      await expectLines();
    });

    it('shows the cgroup version, the slice and each device in ration status', async () => {
      const status = (...args) => vm.ration(['status', '--state-dir', agent.stateDir, ...args]);
      const [json, table] = await Promise.all([status('-o', 'json'), status()]);
      const { cgroupVersion, caveats, pods } = JSON.parse(json.stdout).agents[0].status;
      assert.deepEqual([cgroupVersion, caveats, pods[0].cgroups], [2, [], [slice.dir]]);
      const shown = ({ name, devices, state, limits }) => [name, [devices, state, limits[0].actual]];
      // The limit is the node's floor, so each of two devices gets all of it.
      const expected = (name) => [
        name,
        [throttled(name).toSorted(), 'applied', `${LIMIT * throttled(name).length}`],
      ];
      assert.deepEqual(
        Object.fromEntries(pods[0].volumes.map(shown)),
        Object.fromEntries(Object.keys(KINDS).map(expected)),
      );
      const reasonOf = (volume) => pods[0].volumes.find(({ name }) => name === volume).reason;
      assert.deepEqual(['ext4', 'raw', 'btrfs-pair'].map(reasonOf), [
        'Applied',
        'DirectIoOnly',
        'FloorOverBudget',
      ]);
      assert.match(table.stdout, /^cgroup v2;/m);
      assert.match(table.stdout, /raw: note: buffered writes to a raw device may escape/);
      assert.match(table.stdout, /partition: note: \S+ is a partition, so the limit covers all of its disk/);
    });

    // Last, as it stops the sidecar, which would otherwise mend any loss before the test saw it.
    it('keeps its lines through systemctl daemon-reload and set-property, with the sidecar stopped', async () => {
      await expectLines();
      const held = await ioMax();
      assert.equal(await agent.stop(), 0);
      await vm.run(['systemctl', 'daemon-reload']);
      await vm.run(['systemctl', 'set-property', '--runtime', slice.unit, 'IOWeight=200']);
      await eventually(async () => assert.match(await vm.read(`${slice.dir}/io.weight`), /^default 200$/m));
      assert.deepEqual(await ioMax(), held);
    });
  });
});
