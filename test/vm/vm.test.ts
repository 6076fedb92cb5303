import assert from 'node:assert/strict';
import { Vm } from './vm.ts';

describe('the VM', () => {
  const vm = Vm.current();

  it('has cgroup v2 alone, with systemd as its first process', async () => {
    assert.deepEqual((await vm.read('/proc/mounts')).match(/\S+ cgroup2? /g), ['/sys/fs/cgroup cgroup2 ']);
    assert.equal(await vm.read('/proc/1/comm'), 'systemd\n');
  });

  it('has two NUMA nodes, with one CPU each', async () => {
    const cpus = (node) => vm.read(`/sys/devices/system/node/node${node}/cpulist`);
    assert.deepEqual([await cpus(0), await cpus(1)], ['0\n', '1\n']);
  });

  it("gives a program's input, output and status, and says when there is no such program", async () => {
    await assert.rejects(vm.run(['sh', '-c', 'cat; echo problem >&2; exit 3'], { input: 'text' }), {
      status: 3,
      stdout: 'text',
      stderr: 'problem\n',
    });
    await assert.rejects(vm.run(['absent']), /in the VM: spawn absent ENOENT/);
  });

  for (const [on, fs] of Object.entries({ partition: 'xfs', lvm: 'ext4' }))
    it(`holds both halves of a disk to one rate, on ${on}`, async () => {
      const halves = await vm.splitDisk({ on, fs });
      assert.notEqual(halves[0].device, halves[1].device);
      assert.deepEqual(halves[0].disks, halves[1].disks);
      await assert.rejects(halves[0].holdTo({ iops: 1, iops_rd: 1 }), /QEMU refused/);

      await halves[0].holdTo({ iops: 20 });
      const start = performance.now();
      const read = ({ path }) => vm.run(['dd', `if=${path}`, 'of=/dev/null', 'iflag=direct', 'count=22']);
      await Promise.all(halves.map(read));
      const ms = performance.now() - start;
      assert.ok(ms >= 2000, `44 reads took ${ms} ms`);
      for (const half of halves) await half.release();
    });
});
