import assert from 'node:assert/strict';
import { DeviceStack } from '../../../blkio-sidecar/targets/device-stack.ts';
import { NodeTree } from '../../fakes/node-tree.ts';
import { useScratch } from '../../scratch.ts';

describe('DeviceStack', () => {
  const scratch = useScratch();

  it('follows device-mapper through every layer and partition to the disks', async () => {
    const tree = new NodeTree(scratch.dir());
    tree.blockDevice('sda', '8:0', { stat: '   10  1  80  5  20  2  160  9  0  3  14\n' });
    tree.blockDevice('sda/sda2', '8:2');
    tree.blockDevice('sdb', '8:16');
    tree.blockDevice('dm-0', '253:0', { 'slaves/sda2/dev': '8:2\n', 'slaves/sdb/dev': '8:16\n' });
    tree.blockDevice('dm-1', '253:1', { 'slaves/dm-0/dev': '253:0\n' });
    const stack = new DeviceStack(tree.sysRoot);

    assert.deepEqual(await stack.below('253:1'), ['253:0', '8:0', '8:16']);
    assert.deepEqual(await stack.disksOf('253:1'), ['8:0', '8:16']);
    assert.deepEqual(await stack.disksOf('8:0'), ['8:0']);
    assert.equal(stack.nameOf('8:16'), 'sdb');
    assert.deepEqual(stack.totalsOf('8:0'), { readBytes: 40960, writeBytes: 81920, reads: 10, writes: 20 });
  });

  it('takes a multipath device for one disk', async () => {
    const tree = new NodeTree(scratch.dir());
    tree.blockDevice('sda', '8:0');
    tree.blockDevice('sdb', '8:16');
    tree.blockDevice('dm-0', '253:0', { 'mq/0': '', 'slaves/sda/dev': '8:0\n', 'slaves/sdb/dev': '8:16\n' });
    tree.blockDevice('dm-1', '253:1', { 'slaves/dm-0/dev': '253:0\n' });
    assert.deepEqual(await new DeviceStack(tree.sysRoot).disksOf('253:1'), ['253:0']);
  });

  it('takes a device that has gone for a disk with no IO', async () => {
    const stack = new DeviceStack(new NodeTree(scratch.dir()).sysRoot);
    assert.deepEqual(await stack.disksOf('8:0'), ['8:0']);
    assert.equal(stack.nameOf('8:0'), '8:0');
    assert.deepEqual(stack.totalsOf('8:0'), { readBytes: 0, writeBytes: 0, reads: 0, writes: 0 });
  });
});
