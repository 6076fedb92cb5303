import { Counter, Gauge, type Registry } from 'prom-client';
import { type CgroupFs, IO_KEYS } from '../../shared/cgroup/index.js';
import type { Pass } from './pass.js';
import { actualLimit, reportPod } from './pod-report.js';
import { BY_DEVICE, scrapedSeries } from './scraped-series.js';

/** A pod can name any number of volumes that cost it nothing. Those with no device of their own get this many names. */
const MAX_NAMED_VOLUMES = 16;

interface MetricSources {
  passes: () => Pass[];
  /** Of the state file, so far. */
  failedSaves: () => number;
}

/** Series are made anew from the latest passes at each scrape, so they go when their pod goes. */
export class BlkioMetrics {
  readonly repairs: Counter;
  readonly #series;

  constructor(registry: Registry, fs: CgroupFs, { passes, failedSaves }: MetricSources) {
    const define = scrapedSeries(registry, () => {
      this.#refresh(passes());
      return Promise.resolve();
    });
    this.#series = {
      bpsLimit: new Gauge(
        define('limit_bytes_per_second', BY_DEVICE, 'The byte limit that the kernel holds.'),
      ),
      iopsLimit: new Gauge(
        define('limit_operations_per_second', BY_DEVICE, 'The IOPS limit that the kernel holds.'),
      ),
      state: new Gauge(
        define(
          'limit_state',
          ['namespace', 'pod', 'volume', 'key', 'state', 'reason'],
          'Limits by state and reason.',
        ),
      ),
    };
    this.repairs = new Counter({
      name: 'ration_blkio_drift_repairs_total',
      help: 'Limits that something else had changed, and that were put back.',
      registers: [registry],
    });
    new Counter({
      name: 'ration_blkio_write_failures_total',
      help: 'Writes to a cgroup or to the state file that failed.',
      labelNames: ['target'],
      registers: [registry],
      collect() {
        this.reset();
        this.inc({ target: 'cgroup' }, fs.failedWrites);
        this.inc({ target: 'state' }, failedSaves());
      },
    });
  }

  #refresh(passes: readonly Pass[]): void {
    for (const series of Object.values(this.#series)) series.reset();
    for (const pass of passes) this.#setLimits(pass);
  }

  #setLimits(pass: Pass): void {
    const { namespace, name: pod, volumes, problems } = reportPod(pass);
    const { state: states, bpsLimit, iopsLimit } = this.#series;
    for (const { state, reason } of problems)
      states.inc({ namespace, pod, volume: '', key: '', state, reason });
    const seenDevices = new Set<string>();
    let namesLeft = MAX_NAMED_VOLUMES;
    for (const { name, devices, limits, state, reason } of volumes) {
      const isNamed = devices.some((device) => !seenDevices.has(device)) || namesLeft-- > 0;
      const volume = isNamed ? name : '';
      for (const device of devices) seenDevices.add(device);
      if (limits.length === 0 && state !== 'applied')
        states.inc({ namespace, pod, volume, key: '', state, reason });
      for (const { key, state, reason } of limits) states.inc({ namespace, pod, volume, key, state, reason });
      if (!isNamed) continue;
      for (const device of devices) {
        for (const key of IO_KEYS) {
          const value = actualLimit(pass, [device], key);
          if (typeof value !== 'bigint') continue;
          const direction = key.startsWith('read') ? 'read' : 'write';
          (key.endsWith('bps') ? bpsLimit : iopsLimit).set(
            { namespace, pod, volume, device, direction },
            Number(value),
          );
        }
      }
    }
  }
}
