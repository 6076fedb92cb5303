import {
  Counter,
  type CounterConfiguration,
  Gauge,
  type GaugeConfiguration,
  type Registry,
} from 'prom-client';
import { type CgroupFs, IO_KEYS, readIoPressure } from '../../shared/cgroup/index.js';
import { coalesce, type Logger, messageOf } from '../../shared/service/index.js';
import type { Pass } from './pass.js';
import { actualLimit, reportPod } from './pod-report.js';
import { UsageMeter } from './usage-meter.js';

type Definition = CounterConfiguration<string> & GaugeConfiguration<string>;

const BY_DEVICE = ['namespace', 'pod', 'volume', 'device', 'direction'];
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
  readonly #fs: CgroupFs;
  readonly #meters = new Map<string, UsageMeter>();
  readonly #series;

  constructor(registry: Registry, fs: CgroupFs, log: Logger, { passes, failedSaves }: MetricSources) {
    this.#fs = fs;
    // The registry asks all metrics at once, so they share one refresh.
    const collect = coalesce(() => this.#refresh(passes(), log));
    const define = (name: string, labelNames: string[], help: string): Definition => ({
      name: `ration_blkio_${name}`,
      help,
      labelNames,
      registers: [registry],
      collect,
    });
    this.#series = {
      bpsLimit: new Gauge(
        define('limit_bytes_per_second', BY_DEVICE, 'The byte limit that the kernel holds.'),
      ),
      iopsLimit: new Gauge(
        define('limit_operations_per_second', BY_DEVICE, 'The IOPS limit that the kernel holds.'),
      ),
      bytes: new Counter(define('bytes_total', BY_DEVICE, "Bytes that the pod moved on a volume's device.")),
      operations: new Counter(
        define('operations_total', BY_DEVICE, "The pod's operations on a volume's device."),
      ),
      pressure: new Counter(
        define(
          'pressure_seconds_total',
          ['namespace', 'pod', 'kind'],
          "Time in which some or all of the pod's tasks waited for IO.",
        ),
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

  async #refresh(passes: readonly Pass[], log: Logger): Promise<void> {
    const live = new Set(passes.map(({ pod }) => pod.metadata.uid));
    for (const uid of this.#meters.keys()) if (!live.has(uid)) this.#meters.delete(uid);
    const updates = await Promise.all(
      passes.map((pass) =>
        this.#readUsage(pass).catch((error: unknown) =>
          log.warn({ reason: messageOf(error) }, 'cannot read IO usage'),
        ),
      ),
    );
    for (const series of Object.values(this.#series)) series.reset();
    for (const update of updates) update?.();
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

  /** Reads now, and returns what sets the series, so that all are replaced in one step. */
  async #readUsage({ pod: { metadata }, volumes, targets }: Pass): Promise<() => void> {
    const { uid, namespace, name: pod } = metadata;
    const meter = this.#meters.get(uid) ?? new UsageMeter();
    this.#meters.set(uid, meter);
    const usage = await meter.read(this.#fs, targets.tops);
    const pressure = targets.tops[0] && (await readIoPressure(this.#fs, targets.tops[0]));
    return () => {
      const series = this.#series;
      for (const device of new Set(volumes.flatMap(({ devices }) => devices))) {
        // The kernel counts by device. Volumes that share one share a series, so that sums come out right.
        const volume = volumes
          .flatMap((each) => (each.devices.includes(device) ? each.volume.name : []))
          .slice(0, MAX_NAMED_VOLUMES)
          .join(',');
        const labels = { namespace, pod, volume, device };
        const done = usage.get(device);
        series.bytes.inc({ ...labels, direction: 'read' }, done?.readBytes ?? 0);
        series.bytes.inc({ ...labels, direction: 'write' }, done?.writeBytes ?? 0);
        series.operations.inc({ ...labels, direction: 'read' }, done?.reads ?? 0);
        series.operations.inc({ ...labels, direction: 'write' }, done?.writes ?? 0);
      }
      if (!pressure) return;
      for (const kind of ['some', 'full'] as const)
        series.pressure.inc({ namespace, pod, kind }, pressure[kind]);
    };
  }
}
