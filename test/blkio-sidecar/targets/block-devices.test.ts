import assert from 'node:assert/strict';
import { mkdirSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import {
  blockDeviceAt,
  btrfsDevices,
  deviceNumber,
  throttledDevice,
} from '../../../blkio-sidecar/targets/block-devices.ts';
import { useScratch } from '../../scratch.ts';
import { NodeTree } from '../../fakes/node-tree.ts';

describe('block devices', () => {
  const scratch = useScratch();

  it('splits device numbers as makedev(3) joins them', () => {
    assert.deepEqual([0x810n, 0x11032cn, 0xffffffffn].map(deviceNumber), ['8:16', '259:300', '4095:1048575']);
  });

  it('takes neither a character device nor a missing path for a block device', async () => {
    assert.equal(await blockDeviceAt('/dev/null'), undefined);
    assert.equal(await blockDeviceAt(join(scratch.dir(), 'missing')), undefined);
  });

  it("finds an NVMe partition's disk, which its number does not tell, and stops at a mapped device", async () => {
    const tree = new NodeTree(scratch.dir());
    tree.blockDevice('nvme0n1', '259:0');
    tree.blockDevice('nvme1n1', '259:1');
    tree.blockDevice('nvme0n1/nvme0n1p1', '259:2');
    tree.blockDevice('dm-300', '253:300', { 'slaves/nvme1n1/dev': '259:1\n' });
    const found = await Promise.all(
      ['259:2', '259:1', '253:300', '8:0'].map((each) => throttledDevice(tree.sysRoot, each)),
    );
    assert.deepEqual(found, ['259:0', '259:1', '253:300', undefined]);
  });

  it('finds all devices of a btrfs filesystem by a kernel name or a mapper name', async () => {
    const tree = new NodeTree(scratch.dir());
    const filesystems = {
      one: [tree.blockDevice('xb', '252:16'), tree.blockDevice('xc', '252:32')],
      two: [tree.blockDevice('dm-1', '253:1', { 'dm/name': 'vg-data\n' })],
      features: [],
    };
    for (const [uuid, members] of Object.entries(filesystems)) {
      const dir = join(tree.sysRoot, 'fs/btrfs', uuid, members.length > 0 ? 'devices' : '');
      mkdirSync(dir, { recursive: true });
      for (const member of members) symlinkSync(member, join(dir, basename(member)));
    }
    assert.deepEqual(await btrfsDevices(tree.sysRoot, '/dev/xc'), ['252:16', '252:32']);
    assert.deepEqual(await btrfsDevices(tree.sysRoot, '/dev/mapper/vg-data'), ['253:1']);
    assert.deepEqual(await btrfsDevices(tree.sysRoot, '/dev/xz'), []);
  });
});
