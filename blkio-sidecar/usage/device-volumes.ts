import type { Pass } from '../report/pass.js';
import type { PodVolume } from '../targets/pod-volumes.js';
import type { StoragePod } from '../targets/storage-pod.js';
import { type DeviceSources, findDevices } from '../targets/volume-devices.js';

/** A live pod of this node, limited or not. */
export interface NodePod {
  pod: StoragePod;
  volumes: PodVolume[];
  /** Its latest, if it has anything to report. */
  pass: Pass | undefined;
}

export interface VolumesOnDevice {
  names: string[];
  /** Whose they are: this sidecar's, a driver's that its `--driver` leaves out, or no driver's, as scratch space is. */
  owner: 'self' | 'foreign' | 'node';
  isLimited: boolean;
}

/** A pod can name any number of volumes on one device. */
const MAX_NAMES = 16;

/** A pod's volumes by their whole device: those of its latest pass and, with `isEveryPod`, all that are mounted. */
export async function volumesByDevice(
  { pod, volumes, pass }: NodePod,
  options: { devices: DeviceSources; drivers: readonly string[]; isEveryPod: boolean },
): Promise<Map<string, VolumesOnDevice>> {
  const { drivers } = options;
  const found: { volume: PodVolume; devices: string[] }[] = [...(pass?.volumes ?? [])];
  const inPass = new Set(found.map(({ volume }) => volume.name));
  for (const volume of options.isEveryPod ? volumes : []) {
    if (volume.kind !== 'storage' || inPass.has(volume.name)) continue;
    // Only the runtime knows where a hostPath leads, and a scrape must not wait for it.
    if (volume.hostPath !== undefined) continue;
    const { devices } = await findDevices(pod, volume, options.devices, { wasLive: true, isLaunched: false });
    found.push({ volume, devices });
  }

  const byDevice = new Map<string, VolumesOnDevice>();
  for (const { volume, devices } of found) {
    for (const device of devices) {
      const entry = byDevice.get(device) ?? {
        names: [],
        owner: 'node',
        isLimited: pass?.plan.has(device) ?? false,
      };
      byDevice.set(device, entry);
      if (entry.names.length < MAX_NAMES) entry.names.push(volume.name);
      if (volume.kind === 'storage' && entry.owner !== 'self')
        entry.owner = drivers.length === 0 || drivers.includes(volume.driver) ? 'self' : 'foreign';
    }
  }
  return byDevice;
}
