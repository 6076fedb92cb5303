import assert from 'node:assert/strict';
import { mkdirSync, readdirSync, readFileSync, rmdirSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { load } from 'js-yaml';
import { parseIoValue } from '../../blkio-sidecar/index.ts';
import { eventually } from '../eventually.ts';
import { RATION_IMAGE } from '../images/ration.ts';
import { RATION } from '../lab/layout.ts';
import { build, MANIFESTS } from '../lab/manifests.ts';
import { io, MI, useStorageNode } from './storage-node.ts';
import { cgroupVersion, writeThrottle } from './throttles.ts';

describe('ration calibrate', () => {
  const node = useStorageNode();
  const cleanups = [];
  afterEach(async () => {
    while (cleanups.length > 0) await cleanups.pop()();
  });

  /** Mounts a new filesystem, on a loop device unless it is a tmpfs. */
  async function mounted({ size = '64Mi', options = 'rw', tmpfs = false } = {}) {
    const { lab } = node;
    const disk = tmpfs ? undefined : await lab.disk({ size });
    const folder = join(lab.scratch, `calibrate-${cleanups.length}`);
    mkdirSync(folder, { recursive: true });
    await lab.run(['mount', ...(tmpfs ? ['-t', 'tmpfs', 'none'] : ['-o', options, disk.path]), folder]);
    cleanups.push(() => lab.run(['umount', folder]).then(() => disk?.release()));
    return { ...disk, folder };
  }

  it('is within 10% of the rates that a PVC is held to, as the shipped Job in the shipped image', async () => {
    const { lab } = node;
    const rates = { 'read-bps': 24 * MI, 'write-bps': 12 * MI, 'read-iops': 600, 'write-iops': 300 };
    const [[job], volume] = await Promise.all([
      build(join(MANIFESTS, 'calibrate')),
      node.volume('ephemeralVolume', { size: '128Mi' }),
      RATION_IMAGE.load(lab),
      node.startSidecar(),
    ]);
    const { spec } = job.spec.template;
    const [container] = spec.containers;
    const pod = await lab.create({
      ...{ apiVersion: 'v1', kind: 'Pod' },
      metadata: {
        ...{ name: 'calibrate', namespace: `${node.namespace}` },
        annotations: io(Object.fromEntries(Object.entries(rates).map(([key, rate]) => [key, `${rate}`]))),
      },
      spec: {
        ...spec,
        volumes: [{ name: spec.volumes[0].name, ...volume.source }],
        containers: [{ ...container, args: [...container.args, '--seconds=12'] }],
      },
    });
    await eventually(
      async () => assert.match((await lab.get(pod)).status.phase, /Succeeded|Failed/),
      lab.patience,
    );

    const output = await lab.logs(pod, container.name);
    assert.match(output, new RegExp(`^# loop\\d+ \\(${volume.device}\\), measured`));
    const annotations = load(output);
    for (const [key, rate] of Object.entries(rates)) {
      const text = annotations[`kube-ration.io/disk-${key}`];
      assert.ok(Math.abs(Number(parseIoValue(text, key).value) / rate - 1) <= 0.1, `${key}:\n${output}`);
      assert.match(output, new RegExp(`--disk-capacity \\S*${key}=${text}\\b`));
    }
  });

  it('warns of a throttle on itself, and names it', async () => {
    const { folder, device } = await mounted();
    const cgroup = join('/sys/fs/cgroup', cgroupVersion() === 1 ? 'blkio' : '', 'calibrate');
    mkdirSync(cgroup);
    cleanups.push(() => rmdirSync(cgroup));
    writeThrottle(cgroup, device, 'read-iops', 500);
    const inCgroup = ['sh', '-c', 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup];
    const argv = [process.execPath, RATION, 'calibrate', folder, '--seconds=4', '-o', 'json'];
    const { warnings, disks } = JSON.parse(await node.lab.run([...inCgroup, ...argv]));
    assert.match(
      warnings.join('\n'),
      new RegExp(`throttled by read-iops 500 on ${device} in ${cgroup}$`, 'm'),
    );
    assert.deepEqual(
      disks.map((disk) => disk.device),
      [device],
    );
  });

  it('refuses what it cannot measure, and writes nothing to a raw device', async () => {
    const { lab } = node;
    const raw = await lab.disk({ size: '64Mi', block: true });
    cleanups.push(() => raw.release());
    const sectorsWritten = () =>
      readFileSync(`/sys/dev/block/${raw.device}/stat`, 'utf8').trim().split(/\s+/)[6];
    const before = sectorsWritten();
    const file = join(lab.scratch, 'calibrate-file');
    writeFileSync(file, '');
    const cases = [
      [raw.path, 'it is a raw device'],
      [file, 'it is not a folder'],
      [join(lab.scratch, 'none'), 'there is no such folder'],
      [(await mounted({ tmpfs: true })).folder, 'tmpfs has no block device'],
      [(await mounted({ size: '32Mi' })).folder, 'it has \\d+ MiB free, and needs 32'],
      [(await mounted({ options: 'ro' })).folder, 'it is mounted read-only'],
      [
        (await mounted({ options: 'data=journal' })).folder,
        '(its direct reads do not reach the disk|its filesystem has no direct IO)',
      ],
    ];
    for (const [path, why] of cases) {
      const { status, stdout, stderr } = await lab.ration(['calibrate', path]);
      assert.match(stderr, new RegExp(`^ration: cannot measure ${path}: ${why}.*\\n$`));
      assert.deepEqual([status, stdout], [1, '']);
    }
    assert.equal(sectorsWritten(), before);
  });

  for (const signal of ['SIGKILL', 'SIGINT']) {
    it(`leaves no file and takes no room after ${signal}`, async () => {
      const { folder } = await mounted();
      const [names, { bfree }] = [readdirSync(folder), statfsSync(folder)];
      const argv = [process.execPath, RATION, 'calibrate', folder, '--seconds=3600'];
      const child = await node.lab.machine.spawn(argv, { onOutput() {} });
      cleanups.push(() => (child.kill('SIGKILL'), child.exited));
      await eventually(() => assert.ok(statfsSync(folder).bfree < bfree - 1000), node.patience);
      assert.deepEqual(readdirSync(folder), names);

      child.kill(signal);
      await child.exited;
      assert.deepEqual(readdirSync(folder), names);
      await eventually(() => assert.equal(statfsSync(folder).bfree, bfree), node.patience);
    });
  }
});
