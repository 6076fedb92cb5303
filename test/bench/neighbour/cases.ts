import { capacityOf, DISK } from './disk.ts';
import { appender, deepReader, lightReader, NOISES } from './loads.ts';
import { postgresql } from './postgresql.ts';

/** The part of the disk that the protected pod reserves. The plain ceiling leaves the neighbour the rest. */
const PART = 0.75;
const RESERVED = PART * DISK.iops;
const READS = { 'read-iops': RESERVED };
const WRITES = { 'write-iops': RESERVED };
const LIGHT_READS = DISK.iops / 5;
const APPENDS = DISK.iops / 10;
/** Under emulation PostgreSQL cannot saturate a faster one. */
const SLOW_DISK = { ...DISK, iops: 60 };

const appends = (title, more) => ({
  ...{ title: `${APPENDS} appends a second, ${title}`, load: appender(APPENDS), asks: APPENDS },
  ...{ reserved: WRITES, noise: NOISES.writes, ...more },
});

const CASES = {
  deep: { title: 'Reads at depth 8', load: deepReader, reserved: READS, seconds: 8 },
  light: {
    title: `${LIGHT_READS} reads a second`,
    ...{ load: lightReader(LIGHT_READS), asks: LIGHT_READS, reserved: READS, p99Times: 2, seconds: 20 },
  },
  postgresql: {
    title: `PostgreSQL, on ${SLOW_DISK.iops} IOPS`,
    ...{ load: postgresql, disk: SLOW_DISK, seconds: 15 },
    reserved: { 'read-iops': (PART * SLOW_DISK.iops * 2) / 3, 'write-iops': (PART * SLOW_DISK.iops) / 3 },
  },
  idle: { title: 'Idle, beside reads', reserved: READS, seconds: 6 },
  'idle-writes': { title: 'Idle, beside writes', reserved: WRITES, noise: NOISES.writes },
  append: appends('own ext4'),
  'append-ext4': appends('shared ext4', { layout: 'shared-ext4' }),
  'append-xfs': appends('shared XFS', { layout: 'shared-xfs' }),
  'append-reads': appends('own ext4, beside reads', { noise: NOISES.reads }),
};

export const CASE_NAMES = Object.keys(CASES);

/**
 * The protected pod's `load`, if any, beside the neighbour's `noise`. A load that `asks` for a fixed rate needs less than
 * is `reserved`, and any other takes all that it can get.
 */
export function caseOf(name) {
  const each = { layout: 'own-ext4', disk: DISK, noise: NOISES.reads, seconds: 10, ...CASES[name] };
  return { ...each, ceiling: { [each.noise.key]: (1 - PART) * capacityOf(each.disk, each.noise.key) } };
}
