import { type Condition, pending, unsupported } from '../model/condition.js';
import type { DeviceStack } from '../targets/device-stack.js';

/** The md levels that pass a pod's IO on as the pod's. Those with parity write from a cache of their own. */
const MD_LEVELS = ['linear', 'raid0', 'raid1', 'raid10'];
const HIDES_PODS = "passes IO on as the kernel's own, which io.cost does not hold back";

/** The disks that take io.cost for `devices`: on each way down, the first device with a request queue. */
export async function physicalDisks(
  stack: DeviceStack,
  devices: readonly string[],
): Promise<string[] | Condition> {
  const all = new Set(devices);
  for (const device of devices) for (const each of await stack.below(device)) all.add(each);
  // dm-multipath hands its paths finished requests, which io.cost does not see.
  for (const device of all)
    if (stack.hasQueue(device)) for (const path of await stack.below(device)) all.delete(path);
  for (const device of all) {
    if (stack.attributeOf(device, 'dev') === undefined)
      return pending('DeviceMissing', `sysfs has no device ${device}`);
    const obstacle = stack.hasQueue(device) ? undefined : await obstacleIn(stack, device);
    if (obstacle !== undefined) return unsupported('UnsupportedDevice', obstacle);
  }
  return [...all].filter((device) => stack.hasQueue(device)).sort();
}

/** Why a device with no queue keeps its pods from reserving the disks below it. */
async function obstacleIn(stack: DeviceStack, device: string): Promise<string | undefined> {
  const [uuid, level] = [stack.attributeOf(device, 'dm/uuid'), stack.attributeOf(device, 'md/level')];
  const name = stack.attributeOf(device, 'dm/name') ?? stack.nameOf(device);
  if (uuid?.startsWith('CRYPT-')) return `${name} is encrypted, and dm-crypt ${HIDES_PODS}`;
  if (uuid?.endsWith('-vpool')) return `${name} is a VDO pool, which ${HIDES_PODS}`;
  if (uuid?.startsWith('LVM-') && /_rimage_\d+$/.test(name))
    return `${name} is part of an LVM RAID, whose level sysfs does not show; one with parity ${HIDES_PODS}`;
  if (level !== undefined && !MD_LEVELS.includes(level)) return `${name} is ${level}, which ${HIDES_PODS}`;
  if ((uuid ?? level) !== undefined && (await stack.below(device)).length > 0) return undefined;
  return /^nvme\d+n\d+$/.test(name)
    ? `${name} uses NVMe's own multipath, which takes no io.cost; boot with nvme_core.multipath=N`
    : `${name} has no request queue, and io.cost needs one`;
}
