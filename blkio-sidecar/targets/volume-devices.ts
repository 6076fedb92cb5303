import type { Mount } from '../../shared/cgroup/index.js';
import { messageOf } from '../../shared/service/index.js';
import { type Condition, pending, unsupported } from '../model/condition.js';
import { btrfsCopies, btrfsDevices, liesOnDevice, throttledDevice } from './block-devices.js';
import type { KubeletVolumes } from './kubelet-volumes.js';
import type { PodVolume, StorageVolume } from './pod-volumes.js';
import type { StoragePod } from './storage-pod.js';

export interface VolumeDevices {
  /** Whole devices, as `major:minor`. Empty where there is a condition. */
  devices: string[];
  /** Whether they come from the live system, and not from carina's attributes. */
  live?: boolean;
  mount?: Mount;
  /** How many of the devices get each block that is written. */
  copies?: number;
  notes: string[];
  /** Why the devices are not known. */
  condition?: Condition;
}

export interface DeviceSources {
  kubelet: KubeletVolumes;
  sysRoot: string;
}

interface VolumeHistory {
  /** Its device has been seen. It then does not fall back on carina's numbers, which may be stale. */
  wasLive: boolean;
  /** The runtime has begun a container, which the pod's status may not show yet. */
  isLaunched: boolean;
}

const blocked = (condition: Condition): VolumeDevices => ({ devices: [], notes: [], condition });

/** Reads the live system each time: device numbers change at a reboot or a re-attach, and are reused. */
export async function findDevices(
  pod: StoragePod,
  volume: PodVolume,
  sources: DeviceSources,
  history: VolumeHistory,
): Promise<VolumeDevices> {
  if (volume.kind === 'unknown') return blocked(pending('ClaimUnknown', volume.why));
  if (volume.kind === 'other') {
    return blocked(unsupported('NotStorage', 'only PVCs and CSI volumes can be limited'));
  }
  if (volume.driver === 'hostPath') {
    return blocked(unsupported('NoMount', 'a hostPath PV has no mount of its own; use a local PV'));
  }
  if (!volume.used) return blocked(pending('Unused', 'no container mounts it'));
  try {
    if (volume.allOf) return await ofAllVolumes(pod, volume.allOf, sources, history);
    return await ofStorage(pod, volume, sources, history);
  } catch (error) {
    return blocked(pending('NodeUnreadable', messageOf(error)));
  }
}

async function ofStorage(
  pod: StoragePod,
  volume: StorageVolume,
  { kubelet, sysRoot }: DeviceSources,
  { wasLive, isLaunched }: VolumeHistory,
): Promise<VolumeDevices> {
  const { block, driver, folder, notedDevice } = volume;
  const mount = block ? undefined : await kubelet.mountOf(pod.kubeletUid, driver, folder);
  const live = block ? await kubelet.deviceOf(pod.kubeletUid, folder) : mount?.device;
  const notes: string[] = [];
  let found: string[];

  if (live !== undefined) {
    found = mount ? await behindMount(mount, sysRoot) : [live];
    if (mount && found.length === 0) return blocked(noBlockDevice(mount));
  } else if (!isLaunched && !hasStarted(pod)) {
    return blocked(pending('NotMounted', 'kubelet has not mounted it yet'));
  } else if (notedDevice === undefined || wasLive) {
    const fix = 'check --kubelet-root, and that it is mounted with HostToContainer propagation';
    return blocked(pending('MountInvisible', `the pod has started, but its mount is not to be seen; ${fix}`));
  } else {
    found = [notedDevice];
    notes.push(`no mount is visible, so the device is the ${notedDevice} of carina's volume attributes`);
  }

  const devices = new Set<string>();
  for (const device of found) {
    const whole = await throttledDevice(sysRoot, device);
    if (whole === undefined)
      return blocked(pending('DeviceMissing', `${sysRoot}/dev/block has no ${device}`));
    if (whole !== device)
      notes.push(`${device} is a partition, so the limit covers all of its disk, ${whole}`);
    devices.add(whole);
  }
  const copies = devices.size > 1 ? await btrfsCopies(sysRoot, found[0] ?? '') : 1;
  if (devices.size > 1) notes.push(`its ${devices.size} devices share the limit`);
  if (notedDevice !== undefined && !found.includes(notedDevice) && !devices.has(notedDevice)) {
    notes.push(`carina's volume attributes say ${notedDevice}, but the live device is ${found.join(', ')}`);
  }
  return { devices: [...devices].sort(), live: live !== undefined, mount, copies, notes };
}

/** The devices of all that kubelet has mounted for a pod, found without its claims. */
async function ofAllVolumes(
  pod: StoragePod,
  drivers: readonly string[],
  { kubelet, sysRoot }: DeviceSources,
  { isLaunched }: VolumeHistory,
): Promise<VolumeDevices> {
  const devices = new Set<string>();
  for (const { folder, driver } of await kubelet.onDevices(pod.kubeletUid)) {
    if (driver !== undefined && drivers.length > 0 && !drivers.includes(driver)) continue;
    const mount = await kubelet.mountOf(pod.kubeletUid, driver ?? '', folder);
    const found = mount
      ? await behindMount(mount, sysRoot)
      : [await kubelet.deviceOf(pod.kubeletUid, folder)];
    for (const device of found) {
      const whole = device && (await throttledDevice(sysRoot, device));
      if (whole) devices.add(whole);
    }
  }
  if (devices.size > 0) return { devices: [...devices].sort(), live: true, notes: [] };
  return blocked(
    isLaunched || hasStarted(pod)
      ? unsupported('NoBlockDevice', 'none of its volumes is mounted from a block device')
      : pending('NotMounted', 'kubelet has not mounted its volumes yet'),
  );
}

async function behindMount(mount: Mount, sysRoot: string): Promise<string[]> {
  if (mount.fsType === 'btrfs') return btrfsDevices(sysRoot, mount.source);
  return liesOnDevice(mount) ? [mount.device] : [];
}

function noBlockDevice({ fsType, source }: Mount): Condition {
  return fsType === 'btrfs'
    ? unsupported(
        'NoBlockDevice',
        `no btrfs filesystem in sysfs has the device ${source}; mount the host's /dev`,
      )
    : unsupported('NoBlockDevice', `${fsType} has no block device that a cgroup can throttle`);
}

/** kubelet mounts every volume before it makes the first container. */
function hasStarted({ status }: StoragePod): boolean {
  const containers = [...status.initContainerStatuses, ...status.containerStatuses];
  return status.phase !== 'Pending' || containers.some(({ containerID }) => containerID);
}
