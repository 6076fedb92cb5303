import { Counter, Gauge, type Registry } from 'prom-client';
import { type IoUsage, NO_IO } from '../../shared/cgroup/io-usage.js';
import { BY_DEVICE, scrapedSeries } from '../report/scraped-series.js';
import { plus } from './io-counts.js';
import type { PodUsage, UsageSample } from './node-usage.js';

/** A privileged pod, such as a CSI driver's, may read every device of the node. */
const MAX_OTHER_DEVICES = 8;

interface UsageSources {
  read: () => Promise<UsageSample>;
  /** If not, only the devices and the pressure of pods with a limit have series. */
  isEveryPod: boolean;
  /** Whether this sidecar is the one of its node that exports what belongs to no driver. */
  exportsShared: () => Promise<boolean>;
}

/** Series are made anew at each scrape, so they go when their pod goes. */
export class UsageMetrics {
  readonly #sources: UsageSources;
  readonly #series;

  constructor(registry: Registry, sources: UsageSources) {
    this.#sources = sources;
    const define = scrapedSeries(registry, () => this.#refresh());
    this.#series = {
      bytes: new Counter(define('bytes_total', BY_DEVICE, 'Bytes that the pod moved on a device.')),
      operations: new Counter(define('operations_total', BY_DEVICE, "The pod's operations on a device.")),
      device: new Gauge(
        define('device_info', ['device', 'disk'], 'The physical disk under a device. Always 1.'),
      ),
      pressure: new Counter(
        define(
          'pressure_seconds_total',
          ['namespace', 'pod', 'kind'],
          "Time in which some or all of the pod's tasks waited for IO.",
        ),
      ),
      costUsage: new Counter(
        define(
          'cost_usage_seconds_total',
          ['namespace', 'pod', 'device'],
          "The disk's time that io.cost has charged to the pod.",
        ),
      ),
      costThrottled: new Counter(
        define(
          'cost_throttled_seconds_total',
          ['namespace', 'pod', 'device', 'kind'],
          'Time in which io.cost held the pod back.',
        ),
      ),
    };
  }

  async #refresh(): Promise<void> {
    const { read, isEveryPod, exportsShared } = this.#sources;
    const hasShared = isEveryPod && (await exportsShared());
    const { pods, disks, stack } = await read();
    for (const series of Object.values(this.#series)) series.reset();
    const devices = new Set<string>();
    for (const pod of pods.values()) {
      for (const device of this.#setCounts(pod, hasShared)) devices.add(device);
      if (hasShared || !isEveryPod) this.#setTimes(pod);
    }
    for (const device of devices) {
      const names = disks.get(device)?.map((each) => stack.nameOf(each));
      if (names) this.#series.device.set({ device, disk: names.join(',') }, 1);
    }
  }

  /** Gives the devices that it has made series for. */
  #setCounts(
    { namespace, name: pod, totals, volumes, mayHaveForeign }: PodUsage,
    hasShared: boolean,
  ): string[] {
    const counts = new Map<string, IoUsage>();
    for (const [device, { owner }] of volumes)
      if (owner === 'self' || (owner === 'node' && (hasShared || !this.#sources.isEveryPod)))
        counts.set(device, totals.get(device) ?? NO_IO);
    let others = 0;
    for (const [device, usage] of hasShared && !mayHaveForeign ? totals : []) {
      if (volumes.has(device)) continue;
      const label = ++others <= MAX_OTHER_DEVICES ? device : '';
      counts.set(label, plus(counts.get(label) ?? NO_IO, usage));
    }

    const { bytes, operations } = this.#series;
    for (const [device, usage] of counts) {
      // The kernel counts by device. Volumes that share one share a series, so that sums come out right.
      const volume = volumes.get(device)?.names.join(',') ?? '';
      const read = { namespace, pod, volume, device, direction: 'read' };
      const write = { ...read, direction: 'write' };
      bytes.inc(read, usage.readBytes);
      bytes.inc(write, usage.writeBytes);
      operations.inc(read, usage.reads);
      operations.inc(write, usage.writes);
    }
    return [...counts.keys()];
  }

  #setTimes({ namespace, name: pod, pressure, cost }: PodUsage): void {
    const series = this.#series;
    if (pressure)
      for (const kind of ['some', 'full'] as const)
        series.pressure.inc({ namespace, pod, kind }, pressure[kind]);
    for (const { device, field, seconds } of cost) {
      if (field === 'usage') series.costUsage.inc({ namespace, pod, device }, seconds);
      else series.costThrottled.inc({ namespace, pod, device, kind: field }, seconds);
    }
  }
}
