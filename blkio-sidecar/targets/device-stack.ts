import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { IoUsage } from '../../shared/cgroup/index.js';
import { ignoring } from '../../shared/service/index.js';
import { throttledDevice } from './block-devices.js';

const SECTOR_BYTES = 512;

/** sysfs answers from memory. `undefined` if the device has gone. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    ignoring('ENOENT', 'ENOTDIR', 'ENODEV')(error);
    return undefined;
  }
}

/**
 * Which whole devices lie on which, through partitions, device-mapper and md. All are given as `major:minor`.
 * It remembers what it has read, so make a new one for each observation.
 */
export class DeviceStack {
  readonly #sysRoot: string;
  readonly #below = new Map<string, string[]>();

  constructor(sysRoot: string) {
    this.#sysRoot = sysRoot;
  }

  /** Every device that `device` passes its IO to, at any depth. */
  async below(device: string): Promise<string[]> {
    const known = this.#below.get(device);
    if (known) return known;
    const found = new Set<string>();
    const slaves = this.#path(device, 'slaves');
    for (const name of unlessGone(() => readdirSync(slaves)) ?? []) {
      const number = unlessGone(() => readFileSync(join(slaves, name, 'dev'), 'utf8').trim());
      const whole = number && (await throttledDevice(this.#sysRoot, number));
      if (whole) for (const each of [whole, ...(await this.below(whole))]) found.add(each);
    }
    this.#below.set(device, [...found]);
    return [...found];
  }

  /** The physical disks at the bottom: `device` itself if it is one. A dm-multipath device is one disk, and its paths are none. */
  async disksOf(device: string): Promise<string[]> {
    const disks = new Set([device, ...(await this.below(device))]);
    for (const each of disks) {
      const below = await this.below(each);
      if (below.length === 0) continue;
      for (const other of this.hasQueue(each) ? below : [each]) disks.delete(other);
    }
    return [...disks].sort();
  }

  /** The kernel's name, such as `nvme0n1`. */
  nameOf(device: string): string {
    return basename(unlessGone(() => readlinkSync(this.#path(device))) ?? device);
  }

  /** A file of the device in sysfs, such as `dm/uuid`. */
  attributeOf(device: string, file: string): string | undefined {
    return unlessGone(() => readFileSync(this.#path(device, file), 'utf8'))?.trim();
  }

  /** Whether it queues requests itself, as a disk and a dm-multipath device do. */
  hasQueue(device: string): boolean {
    return existsSync(this.#path(device, 'mq'));
  }

  /** What the device has completed since it appeared, for all its users. Merged requests count once. */
  totalsOf(device: string): IoUsage {
    const text = this.attributeOf(device, 'stat') ?? '';
    const [reads = 0, , read = 0, , writes = 0, , written = 0] = text.split(/\s+/).map(Number);
    return { readBytes: read * SECTOR_BYTES, writeBytes: written * SECTOR_BYTES, reads, writes };
  }

  #path(device: string, file = ''): string {
    return join(this.#sysRoot, 'dev/block', device, file);
  }
}
