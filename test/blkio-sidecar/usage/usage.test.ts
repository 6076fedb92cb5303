import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../../eventually.ts';
import { attempt } from '../../lab/command.ts';
import { RATION } from '../../lab/layout.ts';
import { samples, sampleValue } from '../../samples.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { MI, storageNode, WRITE_BPS } from '../storage-node.ts';

const PRESSURE = 'some avg10=0.00 total=1500000\nfull avg10=0.00 total=250000\n';
const annotations = { [WRITE_BPS]: '10Mi' };

/** `{ device: bytes written }` as a pod's `io.stat`, with one write for each byte. */
function wrote(node, pod, devices, extra = '') {
  const lines = Object.entries(devices).map(
    ([device, n]) => `${device} rbytes=0 wbytes=${n} rios=0 wios=${n}${extra}\n`,
  );
  writeTree(node.tree.ioDir(pod.cgroup), { 'io.stat': lines.join(''), 'io.pressure': PRESSURE });
}

/** The series of written bytes, as `pod volume device bytes`. */
const written = (page) =>
  samples(page, 'ration_blkio_bytes_total', { direction: 'write' })
    .map(({ labels: { pod, volume, device }, value }) => `${pod} ${volume || '-'} ${device || '-'} ${value}`)
    .sort();

const exports = (sidecar, ...series) =>
  eventually(async () => {
    const page = await sidecar.metrics();
    assert.deepEqual(written(page), series);
    return page;
  });

describe("the sidecar's usage", () => {
  const scratch = useScratch();

  it('covers each pod on each device, limited or not, and goes with the pod', async () => {
    const node = await storageNode(scratch);
    const db = node.addPod({ annotations });
    const noisy = node.addPod({
      name: 'noisy',
      volumes: { a: { device: '7:1' }, b: { device: '7:1' }, idle: { device: '7:2' } },
    });
    wrote(node, db, { '7:1': 10 });
    wrote(node, noisy, { '7:1': 500, '254:0': 7 });
    wrote(node, node.addPod({ name: 'web', volumes: {} }), { '254:0': 3 });
    const sidecar = await node.start();
    const others = ['db-0 data 7:1 10', 'web - 254:0 3'];
    const ofNoisy = ['noisy - 254:0 7', 'noisy a,b 7:1 500', 'noisy idle 7:2 0'];
    const page = await exports(sidecar, ...[...others, ...ofNoisy].sort());

    const series = { namespace: 'shop', pod: 'noisy', device: '7:1', direction: 'write' };
    assert.equal(sampleValue(page, 'ration_blkio_operations_total', series), 500);
    const pressure = (kind) => sampleValue(page, 'ration_blkio_pressure_seconds_total', { pod: 'web', kind });
    assert.deepEqual([pressure('some'), pressure('full')], [1.5, 0.25]);
    assert.deepEqual(node.rules(noisy), []);

    node.api.remove(noisy);
    assert.doesNotMatch(await exports(sidecar, ...others), /noisy/);
  });

  it('keeps a series and its count when its pod gets a limit', async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod();
    wrote(node, pod, { '7:1': 10 });
    const sidecar = await node.start();
    await exports(sidecar, 'db-0 data 7:1 10');
    node.api.annotate(pod, annotations);
    await sidecar.volume({ state: 'applied' });
    assert.deepEqual(written(await sidecar.metrics()), ['db-0 data 7:1 10']);
  });

  it('counts IO once through device-mapper and a partition, and names the disk under each device', async () => {
    const node = await storageNode(scratch);
    node.tree.blockDevice('loop1/loop1p1', '259:1');
    node.tree.blockDevice('loop1/loop1p2', '259:2');
    node.tree.blockDevice('dm-0', '253:0', { 'slaves/loop1p1/dev': '259:1\n' });
    wrote(node, node.addPod({ volumes: { data: { device: '253:0' } } }), { '253:0': 40, '7:1': 40 });
    wrote(node, node.addPod({ name: 'noisy', volumes: { data: { device: '259:2' } } }), { '7:1': 9 });
    const page = await exports(await node.start(), 'db-0 data 253:0 40', 'noisy data 7:1 9');
    const disks = samples(page, 'ration_blkio_device_info').map(
      ({ labels }) => `${labels.device} ${labels.disk}`,
    );
    assert.deepEqual(disks.sort(), ['253:0 loop1', '7:1 loop1']);
  });

  it("exports io.cost's times, of which the kernel may print only the usage", async () => {
    const node = await storageNode(scratch);
    wrote(node, node.addPod(), { '7:1': 1 }, ' cost.usage=2500000');
    const debug = ' cost.usage=1 cost.wait=3000000 cost.indebt=2000000 cost.indelay=1000000';
    wrote(node, node.addPod({ name: 'noisy' }), { '7:1': 1 }, debug);
    const page = await exports(await node.start(), 'db-0 data 7:1 1', 'noisy data 7:1 1');
    assert.equal(
      sampleValue(page, 'ration_blkio_cost_usage_seconds_total', { pod: 'db-0', device: '7:1' }),
      2.5,
    );
    assert.deepEqual(
      samples(page, 'ration_blkio_cost_throttled_seconds_total').map(({ labels, value }) => [
        labels.pod,
        labels.kind,
        value,
      ]),
      [
        ['noisy', 'wait', 3],
        ['noisy', 'indebt', 2],
        ['noisy', 'indelay', 1],
      ],
    );
  });

  it('names 8 devices of a pod besides its volumes, the same at each scrape, and sums the rest', async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod();
    const devices = Object.fromEntries(Array.from({ length: 100 }, (_, i) => [`8:${i}`, i < 92 ? 1 : 5]));
    wrote(node, pod, devices);
    const sidecar = await node.start();
    const named = Array.from({ length: 8 }, (_, i) => `db-0 - 8:${92 + i} 5`);
    await exports(sidecar, 'db-0 - - 92', ...named, 'db-0 data 7:1 0');
    wrote(node, pod, { ...devices, '8:0': 1001 });
    await exports(sidecar, 'db-0 - - 1092', ...named, 'db-0 data 7:1 0');
  });

  it("counts a container that runs outside its pod's cgroup", async () => {
    const node = await storageNode(scratch);
    const pod = node.addPod();
    const id = 'a'.repeat(64);
    const cgroup = `/system.slice/cri-containerd-${id}.scope`;
    node.tree.cgroup(cgroup);
    wrote(node, { cgroup }, { '7:1': 6 });
    const containerStatuses = [{ name: 'main', containerID: `containerd://${id}`, state: { running: {} } }];
    node.api.put({ ...pod, status: { ...pod.status, containerStatuses } });
    await exports(await node.start(), 'db-0 data 7:1 6');
  });

  it('covers only volumes with a limit, and is not in the status, with --io-usage=false', async () => {
    const node = await storageNode(scratch);
    wrote(node, node.addPod({ annotations }), { '7:1': 10, '254:0': 3 });
    wrote(node, node.addPod({ name: 'noisy' }), { '7:1': 500 });
    const sidecar = await node.start({ ioUsage: false });
    const page = await exports(sidecar, 'db-0 data 7:1 10');
    assert.equal(sampleValue(page, 'ration_blkio_pressure_seconds_total', { kind: 'some' }), 1.5);
    assert.equal((await sidecar.report()).status.usage, undefined);
  });

  it('is exported once by sidecars of different drivers, of which one takes over when the other stops', async () => {
    const node = await storageNode(scratch);
    const volumes = { a: { device: '7:1', driver: 'a.io' }, b: { device: '7:2', driver: 'b.io' } };
    wrote(node, node.addPod({ annotations, volumes }), { '7:1': 1, '7:2': 2, '254:0': 3 });
    const [a, b] = [await node.start({ drivers: ['a.io'] }), await node.start({ drivers: ['b.io'] })];
    const pages = [await exports(a, 'db-0 - 254:0 3', 'db-0 a 7:1 1'), await exports(b, 'db-0 b 7:2 2')];
    assert.equal(
      samples(pages.join('\n'), 'ration_blkio_pressure_seconds_total', { kind: 'some' }).length,
      1,
    );
    await a.stop();
    await exports(b, 'db-0 - 254:0 3', 'db-0 b 7:2 2');
  });

  it('is in ration status, as rates', async () => {
    const node = await storageNode(scratch);
    const [db, noisy] = [node.addPod(), node.addPod({ name: 'noisy' })];
    const sidecar = await node.start();
    await exports(sidecar, 'db-0 data 7:1 0', 'noisy data 7:1 0');
    let count = 0;
    const timer = setInterval(() => {
      wrote(node, db, { '7:1': ++count * 100 });
      wrote(node, noisy, { '7:1': count * MI });
    }, 20);
    scratch.defer(() => clearInterval(timer));
    const { stdout } = await attempt([process.execPath, RATION, 'status', '--state-dir', node.stateDir]);
    assert.match(stdout, /== disks: top users in the last [\d.]+ s\nDISK .*\nloop1 +\(whole disk\) .*\n/);
    assert.match(stdout, /\nloop1 +shop\/noisy +data +0 +[\d.]+Mi +0 +\d+\nloop1 +shop\/db-0 +data /);
  });

  describe('on cgroup v1', () => {
    for (const [kind, options] of [
      ['a limited', { annotations }],
      ['an unlimited', {}],
    ]) {
      it(`keeps counting for ${kind} pod when a container's own counts vanish with it`, async () => {
        const node = await storageNode(scratch, 'v1');
        const pod = node.addPod(options);
        const count = ({ cgroupsPath }, bytes) =>
          writeTree(node.tree.ioDir(cgroupsPath), {
            'blkio.throttle.io_service_bytes_recursive': `7:1 Write ${bytes}\n`,
          });
        const sidecar = await node.start();
        count(pod.container, 1000);
        await exports(sidecar, 'db-0 data 7:1 1000');
        rmSync(node.tree.ioDir(pod.container.cgroupsPath), { recursive: true });
        await exports(sidecar, 'db-0 data 7:1 1000');
        count(node.tree.container(node.runtime, pod, 'main'), 50);
        await exports(sidecar, 'db-0 data 7:1 1050');
      });
    }

    it("makes the kernel count on a volume's device, once, but not where it does or on the node's own disk", async () => {
      const node = await storageNode(scratch, 'v1');
      node.tree.blockDevice('vda', '254:0');
      writeTree(node.tree.ioDir('/'), { 'blkio.throttle.io_serviced': '7:2 Read 0\n' });
      const volumes = { own: { device: '254:0' }, counted: { device: '7:2' }, data: { device: '7:1' } };
      const pod = node.addPod({ volumes });
      const sidecar = await node.start();
      await eventually(async () => {
        await sidecar.metrics();
        assert.notEqual(node.tree.kernel.writes.length, 0);
      });
      await sidecar.metrics();
      await sidecar.metrics();
      const path = join(node.tree.ioDir(pod.cgroup), 'blkio.throttle.read_bps_device');
      assert.deepEqual(node.tree.kernel.writes, [{ path, line: '7:1 0' }]);
    });
  });
});
