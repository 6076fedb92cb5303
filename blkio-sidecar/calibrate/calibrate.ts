import { Cgroups, type IoKey } from '../../shared/cgroup/index.js';
import { codeOf, messageOf, RationError } from '../../shared/service/ration-error.js';
import { DeviceStack } from '../targets/device-stack.js';
import { devicesOfFolder, type Roots } from '../targets/folder-devices.js';
import { IoQueue, type IoShape, PAGE_BYTES } from './io-queue.js';
import { type LoadResult, runLoad } from './load.js';
import { ownThrottles } from './own-throttles.js';
import { openScratchFile, type ScratchFile } from './scratch-file.js';

export interface CalibrateOptions extends Partial<Roots> {
  folder: string;
  /** For all four loads. */
  seconds: number;
  /** The most that the scratch file may take. */
  sizeBytes: number;
  signal: AbortSignal;
}

export interface Calibration {
  /** The physical disks under the folder. */
  disks: { device: string; name: string }[];
  /** How much of the scratch file was written, and then read. */
  fileBytes: number;
  /** Bytes or operations a second. */
  rates: Record<IoKey, number>;
  /** Why a rate may not be the disk's. */
  warnings: string[];
}

const LARGE = { blockBytes: 2 ** 20, depth: 16 };
const SMALL = { blockBytes: PAGE_BYTES, depth: 64 };
/** `getrusage` counts in these. */
const SECTOR_BYTES = 512;
/** Of one CPU. */
const CPU_BOUND = 0.9;
/** Our own writes bring some of the filesystem's with them. */
const OTHER_IO_TOLERATED = 0.25;
/** More than a slow disk needs to finish the requests in flight. */
const OVERRUN_TOLERATED_MS = 3000;

/** Measures the disk under a folder, in the terms of io.cost's model: large requests in sequence, and small ones at random. */
export async function calibrate(options: CalibrateOptions): Promise<Calibration> {
  try {
    return await measureFolder(options);
  } catch (cause) {
    if (codeOf(cause) === undefined || options.signal.aborted) throw cause;
    const why = codeOf(cause) === 'ENOENT' ? 'there is no such folder' : messageOf(cause);
    const code = cause instanceof RationError ? cause.code : 'unavailable';
    throw new RationError(code, `cannot measure ${options.folder}: ${why}`, { cause });
  }
}

async function measureFolder(options: CalibrateOptions): Promise<Calibration> {
  const { folder, procRoot = '/proc', sysRoot = '/sys' } = options;
  const stack = new DeviceStack(sysRoot);
  const tops = await devicesOfFolder(folder, { procRoot, sysRoot });
  const unique = (lists: string[][]): string[] => [...new Set(lists.flat())];
  const devices = unique([tops, ...(await Promise.all(tops.map((top) => stack.below(top))))]);
  const disks = unique(await Promise.all(tops.map((top) => stack.disksOf(top))));

  const throttles = await ownThrottles(await Cgroups.discover({ procRoot }), devices);

  const file = await openScratchFile(folder, options.sizeBytes);
  try {
    const diskBytes = (): number =>
      disks
        .map((disk) => stack.totalsOf(disk))
        .reduce((sum, each) => sum + each.readBytes + each.writeBytes, 0);
    const { warnings, ...measured } = await measureFile(file, diskBytes, options);
    if (throttles.length > 0)
      warnings.push(`the disk may do more, since this process is throttled by ${throttles.join(', ')}`);
    if (disks.length > 1)
      warnings.push(`these are the rates of ${disks.length} disks together, and not of one`);
    return { disks: disks.map((device) => ({ device, name: stack.nameOf(device) })), ...measured, warnings };
  } finally {
    await file.handle.close();
  }
}

async function measureFile(
  { handle, bytes }: ScratchFile,
  diskBytes: () => number,
  { seconds, signal }: CalibrateOptions,
): Promise<Omit<Calibration, 'disks'>> {
  const warnings: string[] = [];
  const run = async (shape: IoShape, nextOffset: () => number, ms: number): Promise<LoadResult> => {
    const queue = new IoQueue(handle.fd, shape);
    return runLoad({ queue, nextOffset, ms, signal }).finally(() => queue.close());
  };
  const measure = async (key: IoKey, spanBytes: number): Promise<LoadResult> => {
    const isBytes = key.endsWith('bps');
    const shape: IoShape = {
      ...(isBytes ? LARGE : SMALL),
      direction: key.startsWith('read') ? 'read' : 'write',
    };
    const blocks = Math.floor(spanBytes / shape.blockBytes);
    let next = 0;
    const nextOffset = (): number =>
      shape.blockBytes * (isBytes ? next++ % blocks : Math.floor(Math.random() * blocks));
    const [began, cpuBefore, diskBefore] = [performance.now(), process.cpuUsage(), diskBytes()];
    const ms = (seconds * 1000) / 4;
    const result = await run(shape, nextOffset, ms);
    const took = performance.now() - began;
    if (took > ms + OVERRUN_TOLERATED_MS)
      warnings.push(
        `${key} took ${Math.round(took / 1000)} s: the machine or the disk stalled, so measure again`,
      );
    const { user, system } = process.cpuUsage(cpuBefore);
    if ((user + system) / 1000 > CPU_BOUND * took)
      warnings.push(`${key} used a whole CPU, so the disk may do more`);
    const extra = (diskBytes() - diskBefore) / (result.requests * shape.blockBytes) - 1;
    if (extra > OTHER_IO_TOLERATED) {
      const why = 'others use it, or the filesystem or a mirror multiplies writes';
      warnings.push(
        `during ${key} the disk moved ${Math.round(100 * extra)}% more than was measured: ${why}`,
      );
    }
    // What a cache of the disk still holds would be written during the next load.
    await handle.datasync();
    return result;
  };

  // Some filesystems accept O_DIRECT and use the page cache all the same.
  await run({ ...SMALL, depth: 1, direction: 'write' }, () => 0, 0);
  const sectorsBefore = process.resourceUsage().fsRead;
  await run({ ...SMALL, depth: 1, direction: 'read' }, () => 0, 0);
  if ((process.resourceUsage().fsRead - sectorsBefore) * SECTOR_BYTES < SMALL.blockBytes) {
    const example = 'as on ext4 with data=journal';
    throw new RationError('unsupported', `its direct reads do not reach the disk, ${example}`);
  }

  const filled = await measure('write-bps', bytes);
  // A hole reads as zeros with no IO, so the other loads stay in what is written.
  const fileBytes = Math.min(filled.requests, Math.floor(bytes / LARGE.blockBytes)) * LARGE.blockBytes;
  const rates = {
    'read-bps': Math.round((await measure('read-bps', fileBytes)).perSecond * LARGE.blockBytes),
    'write-bps': Math.round(filled.perSecond * LARGE.blockBytes),
    'read-iops': Math.round((await measure('read-iops', fileBytes)).perSecond),
    'write-iops': Math.round((await measure('write-iops', fileBytes)).perSecond),
  };
  return { fileBytes, rates, warnings };
}
