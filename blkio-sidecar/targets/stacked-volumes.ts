import { DeviceStack } from './device-stack.js';
import type { PodVolume } from './pod-volumes.js';
import type { VolumeDevices } from './volume-devices.js';

const MAX_NAMED = 8;

/**
 * A limit on a disk of the node also holds the pod's IO to volumes that are stacked on that disk, as LVM's are. This
 * adds a note of it to the scratch space or hostPath concerned.
 */
export async function noteStackedVolumes(
  found: readonly (VolumeDevices & { volume: PodVolume })[],
  sysRoot: string,
): Promise<void> {
  const stack = new DeviceStack(sysRoot);
  for (const { devices, notes } of found.filter(({ volume }) => volume.kind === 'node')) {
    const above: string[] = [];
    for (const other of found) {
      const below = await Promise.all(other.devices.map((device) => stack.below(device)));
      if (below.flat().some((device) => devices.includes(device))) above.push(`"${other.volume.name}"`);
    }
    if (above.length > 0)
      notes.push(
        `the limit also holds for ${above.slice(0, MAX_NAMED).join(', ')}, on a device above that disk`,
      );
  }
}
