import { ignoring } from '../service/ration-error.js';
import type { CgroupFs } from './cgroupfs.js';
import { type DeviceCount, readDeviceCounts } from './device-counts.js';
import type { Cgroup } from './hierarchy.js';
import type { IoKey } from './io-throttle.js';

export interface IoUsage {
  readBytes: number;
  writeBytes: number;
  reads: number;
  writes: number;
}

/** Seconds in which some, or all, of a cgroup's tasks waited for IO. */
export interface IoPressure {
  some: number;
  full: number;
}

const COUNTERS: [keyof IoUsage, v2Key: string, v1File: string, v1Key: string][] = [
  ['readBytes', 'rbytes', 'blkio.throttle.io_service_bytes_recursive', 'Read'],
  ['writeBytes', 'wbytes', 'blkio.throttle.io_service_bytes_recursive', 'Write'],
  ['reads', 'rios', 'blkio.throttle.io_serviced_recursive', 'Read'],
  ['writes', 'wios', 'blkio.throttle.io_serviced_recursive', 'Write'],
];

/** What io.cost prints of a cgroup. The kernel prints all but `usage` only with `blk_cgroup.blkcg_debug_stats=1`. */
const IO_COST_FIELDS = ['usage', 'wait', 'indebt', 'indelay'] as const;

/** In seconds. */
export interface IoCostTime {
  device: string;
  field: (typeof IO_COST_FIELDS)[number];
  seconds: number;
}

export const NO_IO: Readonly<IoUsage> = { readBytes: 0, writeBytes: 0, reads: 0, writes: 0 };

/**
 * The IO done by a cgroup and all below it, by `major:minor`. On v1 a child's counts go when it does, and
 * kernels from 6.10 on count only on devices that have had a rule.
 */
export async function readIoUsage(fs: CgroupFs, cgroup: Cgroup): Promise<Map<string, IoUsage>> {
  return (await readIoStat(fs, cgroup)).usage;
}

/** As `readIoUsage`, and from the same read the times on disks that have io.cost on. */
export async function readIoStat(
  fs: CgroupFs,
  { hierarchy, dir }: Cgroup,
): Promise<{ usage: Map<string, IoUsage>; cost: IoCostTime[] }> {
  const usage = new Map<string, IoUsage>();
  const files = new Map<string, DeviceCount[]>();
  for (const [counter, v2Key, v1File, v1Key] of COUNTERS) {
    const [file, wanted] = hierarchy.version === 2 ? ['io.stat', v2Key] : [v1File, v1Key];
    const counts = files.get(file) ?? (await readDeviceCounts(fs, dir, file));
    files.set(file, counts);
    for (const { device, name, digits } of counts)
      if (name === wanted) usage.set(device, { ...(usage.get(device) ?? NO_IO), [counter]: Number(digits) });
  }
  const cost: IoCostTime[] = [];
  for (const { device, name, digits } of files.get('io.stat') ?? []) {
    const field = name.startsWith('cost.') && IO_COST_FIELDS.find((each) => name === `cost.${each}`);
    if (field) cost.push({ device, field, seconds: Number(digits) / 1e6 });
  }
  return { usage, cost };
}

const THROTTLED: Record<IoKey, [v2Key: string, v1File: string, v1Key: string]> = {
  'read-bps': ['rbytes', 'blkio.throttle.io_service_bytes', 'Read'],
  'write-bps': ['wbytes', 'blkio.throttle.io_service_bytes', 'Write'],
  'read-iops': ['rios', 'blkio.throttle.io_serviced', 'Read'],
  'write-iops': ['wios', 'blkio.throttle.io_serviced', 'Write'],
};

/** The bytes or operations that have met a cgroup's throttle for `key`. On v1 its children's do not. */
export async function readIoCount(
  fs: CgroupFs,
  { hierarchy, dir }: Cgroup,
  device: string,
  key: IoKey,
): Promise<number> {
  const [v2Key, v1File, v1Key] = THROTTLED[key];
  const [file, wanted] = hierarchy.version === 2 ? ['io.stat', v2Key] : [v1File, v1Key];
  const counts = await readDeviceCounts(fs, dir, file);
  return Number(counts.find((count) => count.device === device && count.name === wanted)?.digits ?? 0);
}

/** `undefined` on v1, and where the kernel's pressure accounting is off. */
export async function readIoPressure(
  fs: CgroupFs,
  { hierarchy, dir }: Cgroup,
): Promise<IoPressure | undefined> {
  if (hierarchy.version === 1) return undefined;
  const text = await fs.read(dir, 'io.pressure').catch(ignoring('not-found', 'unsupported'));
  if (text === undefined) return undefined;
  const seconds = (kind: string): number =>
    Number(new RegExp(`^${kind} .*total=(\\d{1,20})`, 'm').exec(text)?.[1] ?? 0) / 1e6;
  return { some: seconds('some'), full: seconds('full') };
}
