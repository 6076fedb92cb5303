import { IO_KEYS, type IoKey } from '../../shared/cgroup/index.js';
import type { FoundVolume } from '../controls/io-control.js';
import type { Pass } from './pass.js';

/** A way in which IO gets past limits that the kernel holds. */
interface Escape {
  reason: 'DirectIoOnly' | 'DeviceUnverified' | 'FloorOverBudget' | 'AppliedLate';
  message: string;
  keys: IoKey[];
}

/** On others, the kernel charges writeback to the root cgroup. */
const WRITEBACK_FILESYSTEMS = ['ext2', 'ext3', 'ext4', 'xfs', 'btrfs', 'f2fs'];

/** The ways past one volume's limits, the widest first. */
export function escapesOf(found: FoundVolume, pass: Pass): Escape[] {
  const { devices, decisions, live } = found;
  const limited = IO_KEYS.filter((key) =>
    decisions.some((each) => each.key === key && each.value !== 'unlimited'),
  );
  const keysIn = (items: readonly { device: string; key: IoKey }[]): IoKey[] =>
    limited.filter((key) => items.some((item) => item.key === key && devices.includes(item.device)));
  const buffered = whyBufferedWritesEscape(found, pass);
  const escapes: Escape[] = [
    {
      reason: 'DirectIoOnly',
      message: buffered ?? '',
      keys: limited.filter((key) => buffered !== undefined && key.startsWith('write')),
    },
    {
      reason: 'DeviceUnverified',
      message: "the device is the one in carina's volume attributes, and may no longer be this volume's",
      keys: live ? [] : limited,
    },
    {
      reason: 'FloorOverBudget',
      message: "each cgroup that shares the limit gets at least the node's floor, and together that is more",
      keys: keysIn(pass.shares.filter(({ overFloor }) => overFloor)),
    },
    {
      reason: 'AppliedLate',
      message:
        'a container did IO before its limit was set: it started while NRI was off, or the sidecar was down or not ready',
      keys: keysIn(pass.late),
    },
  ];
  return escapes.filter(({ keys }) => keys.length > 0);
}

function whyBufferedWritesEscape({ volume, mount }: FoundVolume, { targets }: Pass): string | undefined {
  const hierarchy = targets.cgroups[0]?.hierarchy;
  const only = 'only direct IO is limited';
  if (hierarchy?.version === 1) return `${only}: cgroup v1 does not limit buffered writes`;
  // Writeback is charged to the cgroup that owns the inode, and a device's may be whoever wrote to it first.
  if (volume.kind === 'storage' && volume.block)
    return 'buffered writes to a raw device may escape the limit; direct ones do not';
  if (hierarchy && !hierarchy.controllers.includes('memory'))
    return `${only}: buffered writes need the memory controller on cgroup v2`;
  if (!mount) return undefined;
  if (!WRITEBACK_FILESYSTEMS.includes(mount.fsType))
    return `buffered writes to ${mount.fsType} are not limited`;
  if (mount.superOptions.includes('data=journal'))
    return `buffered writes to ${mount.fsType} with data=journal are not limited`;
  return undefined;
}
