import { dirname } from 'node:path';
import { readDeviceCounts } from '../../shared/cgroup/device-counts.js';
import { dirOfCgroupPath } from '../../shared/cgroup/hierarchy.js';
import { type Cgroups, IO_KEYS, readIoLimits } from '../../shared/cgroup/index.js';
import { cgroupPathOfPid } from '../../shared/cgroup/process-cgroup.js';
import { ignoring } from '../../shared/service/ration-error.js';
import { formatIoValue } from '../policy/io-value.js';

/** What holds back this process's IO on `devices`, in words. A cgroup namespace hides the cgroups above its root. */
export async function ownThrottles(cgroups: Cgroups, devices: readonly string[]): Promise<string[]> {
  const { fs, procRoot, hierarchies } = cgroups;
  const hierarchy = hierarchies.find(({ controllers }) => controllers.includes('io'));
  if (!hierarchy) return [];
  const { version, mountPoint } = hierarchy;
  const found: string[] = [];

  let dir = dirOfCgroupPath(hierarchy, await cgroupPathOfPid(procRoot, process.pid, hierarchy));
  while (dir !== undefined) {
    const limits = await readIoLimits(fs, { hierarchy, dir }).catch(ignoring('not-found'));
    for (const device of devices) {
      for (const key of IO_KEYS) {
        const value = limits?.get(device)?.[key];
        if (value !== undefined) found.push(`${key} ${formatIoValue(value, key)} on ${device} in ${dir}`);
      }
    }
    // v1 throttles are not inherited.
    dir = version === 1 || dir === mountPoint ? undefined : dirname(dir);
  }

  const qos = await readDeviceCounts(fs, mountPoint, 'io.cost.qos').catch(ignoring('not-found'));
  for (const { device, name, digits } of qos ?? [])
    if (devices.includes(device) && name === 'enable' && digits === '1') found.push(`io.cost on ${device}`);
  return found;
}
