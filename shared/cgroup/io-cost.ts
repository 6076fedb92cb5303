import type { CgroupFs } from './cgroupfs.js';
import { readDeviceCounts } from './device-counts.js';

/** The most that `io.weight` takes. The least is 1. */
export const MAX_IO_WEIGHT = 10_000;

/** The two files of the root cgroup that set up the io.cost controller, with a line for each disk. */
export type IoCostFile = 'io.cost.model' | 'io.cost.qos';

/** What follows the device in a line, such as `{ enable: '1', ctrl: 'user' }`. */
export type IoCostFields = Record<string, string>;

/** By `major:minor`. A disk has a line from its first write on, and keeps it until it is removed. */
export async function readIoCost(
  fs: CgroupFs,
  root: string,
  file: IoCostFile,
): Promise<Map<string, IoCostFields>> {
  const disks = new Map<string, IoCostFields>();
  for (const line of (await fs.read(root, file)).split('\n').filter(Boolean)) {
    const [device = '', ...words] = line.split(' ');
    const fields: IoCostFields = {};
    for (const [name = '', value = ''] of words.map((word) => word.split('='))) fields[name] = value;
    disks.set(device, fields);
  }
  return disks;
}

/** The kernel stops the disk's queue until its IO has drained, so compare first. */
export function writeIoCost(
  fs: CgroupFs,
  root: string,
  file: IoCostFile,
  device: string,
  fields: IoCostFields,
): Promise<void> {
  return fs.write(root, file, [device, ...Object.entries(fields).map((field) => field.join('='))].join(' '));
}

/** A cgroup's weights for single disks, by `major:minor`. On any other disk its default weight counts. */
export async function readIoWeights(fs: CgroupFs, dir: string): Promise<Map<string, number>> {
  const counts = await readDeviceCounts(fs, dir, 'io.weight');
  return new Map(counts.map(({ device, digits }) => [device, Number(digits)]));
}

/** `undefined` removes the weight. The kernel refuses a disk that has no line in the io.cost files. */
export function writeIoWeight(
  fs: CgroupFs,
  dir: string,
  device: string,
  weight: number | undefined,
): Promise<void> {
  return fs.write(dir, 'io.weight', `${device} ${weight ?? 'default'}`);
}
