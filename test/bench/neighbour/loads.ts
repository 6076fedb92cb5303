// What the two pods do. A load's `run(testbed, dir, seconds)` gives `{ rate, p50, p99 }`, a second and in milliseconds.

/** How long a load runs before it is measured. */
export const RAMP_SECONDS = 2;
/** The file that readers read, in a volume's folder. */
export const READ_FILE = { name: 'read', mib: 32 };

const RANDOM_READS = { filename: READ_FILE.name, rw: 'randread', ioengine: 'libaio', direct: 1 };

function fio(options) {
  const all = { name: 'job', thread: 1, bs: '4k', size: `${READ_FILE.mib}m`, time_based: 1, ...options };
  return ['exec fio', ...Object.entries(all).map(([name, value]) => `--${name}=${value}`)].join(' ');
}

function fioLoad(direction, options) {
  return {
    async run({ shells }, dir, seconds) {
      const report = { 'output-format': 'json', lat_percentiles: 1, disk_util: 0 };
      const command = fio({ ...options, ...report, ramp_time: RAMP_SECONDS, runtime: seconds });
      const [job] = JSON.parse(await shells.fio(`cd ${dir}; ${command}`)).jobs;
      // io.cost delays a request as it is submitted, which `lat` counts and `clat` does not.
      const { iops, lat_ns } = job[direction];
      const ms = (percent) => (lat_ns.percentile?.[percent.toFixed(6)] ?? Infinity) / 1e6;
      return { rate: iops, p50: ms(50), p99: ms(99) };
    },
  };
}

export const deepReader = fioLoad('read', { ...RANDOM_READS, iodepth: 8 });

export const lightReader = (perSecond) => fioLoad('read', { ...RANDOM_READS, rate_iops: perSecond });

/** With O_SYNC each write ends in an fsync, and fio times the two as one. */
export const appender = (perSecond) =>
  fioLoad('write', {
    ...{ filename: 'log', rw: 'write', sync: 1, rate_iops: perSecond },
    ...{ fallocate: 'none', create_on_open: 1, unlink: 1 },
  });

const copies = (mib) => `while dd if=/dev/zero of=copy-${mib} bs=1M count=${mib} conv=fsync; do :; done`;

/** The neighbour's noises: a shell `script` for its volume's folder, and the `key` of the rate that it exhausts. */
export const NOISES = {
  reads: { key: 'read-iops', script: fio({ ...RANDOM_READS, iodepth: 64, runtime: '1h' }) },
  // One writer alone would leave the disk idle while it fills the page cache.
  writes: { key: 'write-bps', script: `${copies(24)} & ${copies(40)}` },
};
