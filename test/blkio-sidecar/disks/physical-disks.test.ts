import assert from 'node:assert/strict';
import { physicalDisks } from '../../../blkio-sidecar/disks/physical-disks.ts';
import { DeviceStack } from '../../../blkio-sidecar/targets/device-stack.ts';
import { useScratch } from '../../scratch.ts';
import { diskNode, SDA, SDB } from './disk-node.ts';

const mapper = (uuid, name = 'vg-lv') => ({ 'dm/uuid': `${uuid}\n`, 'dm/name': `${name}\n` });

describe('the disks that take io.cost', () => {
  const scratch = useScratch();
  let tree, disks;
  const under = (...devices) => physicalDisks(new DeviceStack(tree.sysRoot), devices);

  beforeEach(() => ({ tree, disks } = diskNode(scratch)));

  it('lie below LVM, a mirror and partitions', async () => {
    const halves = [tree.blockDevice('sda/sda1', '8:1'), tree.blockDevice('sdb/sdb1', '8:17')];
    tree.stackedDevice('dm-0', '253:0', [
      tree.stackedDevice('md0', '9:0', halves, { 'md/level': 'raid1\n' }),
    ]);
    assert.deepEqual(await under('253:0', SDA), [SDA, SDB]);
  });

  it('lie below a mapping without a UUID, as dmsetup makes one', async () => {
    tree.stackedDevice('dm-0', '253:0', [disks.sdb], mapper(''));
    assert.deepEqual(await under('253:0'), [SDB]);
  });

  it('include a dm-multipath device, and not its paths', async () => {
    const files = { ...mapper('mpath-1'), 'mq/0/cpu_list': '0\n' };
    tree.stackedDevice('dm-1', '253:1', [tree.stackedDevice('dm-0', '253:0', [disks.sda, disks.sdb], files)]);
    assert.deepEqual(await under('253:1'), ['253:0']);
  });

  for (const [name, files, cause] of [
    ['dm-0', mapper('CRYPT-LUKS2-1', 'secret'), /^secret is encrypted/],
    ['dm-0', mapper('LVM-1-vpool'), /is a VDO pool/],
    ['dm-0', mapper('LVM-1', 'vg-lv_rimage_0'), /is part of an LVM RAID/],
    ['md0', { 'md/level': 'raid5\n' }, /^md0 is raid5/],
    ['bcache0', {}, /^bcache0 has no request queue/],
    ['nvme0n1', {}, /nvme_core\.multipath=N/],
  ]) {
    it(`are refused with the cause: ${cause.source}`, async () => {
      const below = name.startsWith('nvme') ? [] : [disks.sda];
      tree.stackedDevice('dm-9', '253:9', [tree.stackedDevice(name, '250:0', below, files)]);
      const { state, reason, message } = await under('253:9');
      assert.deepEqual([state, reason], ['unsupported', 'UnsupportedDevice']);
      assert.match(message, cause);
    });
  }

  it('are waited for if sysfs lacks the device', async () => {
    assert.equal((await under('8:32')).state, 'pending');
  });
});
