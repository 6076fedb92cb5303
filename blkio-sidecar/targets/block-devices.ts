import { existsSync } from 'node:fs';
import { readdir, readFile, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import type { Mount } from '../../shared/cgroup/index.js';
import { ignoring } from '../../shared/service/index.js';

const absent = ignoring('ENOENT', 'ENOTDIR', 'ENODEV');

/** `major:minor` from a `dev_t`, where each is split in two so that old 8-bit numbers keep their place. */
export function deviceNumber(dev: bigint): string {
  const major = ((dev >> 8n) & 0xfffn) | ((dev >> 32n) & 0xfffff000n);
  const minor = (dev & 0xffn) | ((dev >> 12n) & 0xffffff00n);
  return `${major}:${minor}`;
}

/** The device that `path` is, or links to. `undefined` if it is no block device. */
export async function blockDeviceAt(path: string): Promise<string | undefined> {
  const stats = await stat(path, { bigint: true }).catch(absent);
  return stats?.isBlockDevice() ? deviceNumber(stats.rdev) : undefined;
}

async function readAttribute(dir: string, name: string): Promise<string | undefined> {
  return (await readFile(join(dir, name), 'utf8').catch(absent))?.trim();
}

/** The device that the kernel knows by this name, such as `sdb`. */
export function deviceNamed(sysRoot: string, name: string): Promise<string | undefined> {
  return readAttribute(join(sysRoot, 'class/block', name), 'dev');
}

/**
 * The device that takes throttles for `device`: the disk of a partition, else itself. Device-mapper and md
 * devices are not followed down, which would merge all that share a disk. `undefined` if there is no such device.
 */
export async function throttledDevice(sysRoot: string, device: string): Promise<string | undefined> {
  // Each pass asks this of each volume, and sysfs answers from memory.
  const link = join(sysRoot, 'dev/block', device);
  if (existsSync(link) && !existsSync(join(link, 'partition'))) return device;
  const dir = await realpath(link).catch(absent);
  return dir && readAttribute(dirname(dir), 'dev');
}

/** All devices of the btrfs filesystem that mountinfo shows with this source. Its own device number is anonymous. */
export async function btrfsDevices(sysRoot: string, source: string): Promise<string[]> {
  // Our /dev need not be the host's, so a match by name wins over one by number.
  const sourceDevice = source.startsWith('/dev/') ? await blockDeviceAt(source) : undefined;
  const root = join(sysRoot, 'fs/btrfs');
  let byNumber: string[] = [];
  for (const uuid of (await readdir(root).catch(absent)) ?? []) {
    const dir = join(root, uuid, 'devices');
    const devices: string[] = [];
    let named = false;
    for (const name of (await readdir(dir).catch(absent)) ?? []) {
      const device = await readAttribute(join(dir, name), 'dev');
      if (device !== undefined) devices.push(device);
      const mapperName = await readAttribute(join(dir, name), 'dm/name');
      named ||=
        source === `/dev/${name}` || (dirname(source) === '/dev/mapper' && basename(source) === mapperName);
    }
    if (named) return devices;
    if (sourceDevice !== undefined && devices.includes(sourceDevice)) byNumber = devices;
  }
  return byNumber;
}

/** How many copies of its data the btrfs filesystem on `device` keeps: 2 for RAID 1, and 1 if it does not say. */
export async function btrfsCopies(sysRoot: string, device: string): Promise<number> {
  const root = join(sysRoot, 'fs/btrfs');
  const name = basename((await realpath(join(sysRoot, 'dev/block', device)).catch(absent)) ?? device);
  for (const uuid of (await readdir(root).catch(absent)) ?? []) {
    if (!existsSync(join(root, uuid, 'devices', name))) continue;
    const size = async (file: string): Promise<number> =>
      Number(await readAttribute(join(root, uuid, 'allocation/data'), file));
    const copies = Math.floor((await size('disk_total')) / (await size('total_bytes')));
    if (Number.isInteger(copies) && copies > 1) return copies;
  }
  return 1;
}

/** btrfs shows a made-up number. fuseblk names a real device, but a daemon outside the pod does the IO. */
export function liesOnDevice({ fsType, device }: Mount): boolean {
  return fsType === 'btrfs' || !(device.startsWith('0:') || fsType.startsWith('fuse'));
}
