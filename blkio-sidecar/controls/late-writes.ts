import { type CgroupFs, readIoCount } from '../../shared/cgroup/index.js';
import type { ThrottleTargets } from '../targets/pod-cgroups.js';
import type { Write } from './throttles.js';

/** The writes that gave a container its first throttle when it had already done IO of that kind. */
export async function lateWrites(
  fs: CgroupFs,
  { cgroups, users }: ThrottleTargets,
  writes: readonly Write[],
): Promise<Write[]> {
  const late: Write[] = [];
  for (const write of writes) {
    const { dir, device, key, was } = write;
    const cgroup = cgroups.find((each) => each.dir === dir);
    if (was !== undefined || !cgroup || !users.includes(dir)) continue;
    if ((await readIoCount(fs, cgroup, device, key).catch(() => 0)) > 0) late.push(write);
  }
  return late;
}
