import { realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { mountOf } from '../../shared/cgroup/mountinfo.js';
import { RationError } from '../../shared/service/ration-error.js';
import { btrfsDevices, liesOnDevice, throttledDevice } from './block-devices.js';

export interface Roots {
  procRoot: string;
  sysRoot: string;
}

/** The whole devices of a folder's filesystem. Throws if it is no folder, or lies on none. */
export async function devicesOfFolder(folder: string, { procRoot, sysRoot }: Roots): Promise<string[]> {
  const stats = await stat(folder);
  if (stats.isBlockDevice())
    throw new RationError(
      'invalid',
      'it is a raw device, which is never written; name a folder on its filesystem',
    );
  if (!stats.isDirectory()) throw new RationError('invalid', 'it is not a folder');

  const mount = mountOf(await realpath(folder), join(procRoot, 'self/mountinfo'));
  if (!mount || !liesOnDevice(mount)) {
    const fix = 'name a folder on a disk';
    throw new RationError('unsupported', `${mount?.fsType ?? 'its filesystem'} has no block device; ${fix}`);
  }
  const found = mount.fsType === 'btrfs' ? await btrfsDevices(sysRoot, mount.source) : [mount.device];
  return Promise.all(found.map(async (device) => (await throttledDevice(sysRoot, device)) ?? device));
}
