import { Counter, Gauge, type Registry } from 'prom-client';
import { TOO_HIGH } from './disk-report.js';
import type { ReservedDisk } from './disk-status.js';

type Series = [labels: Record<string, string>, value: number | undefined];

interface DiskMetricSources {
  status: () => ReservedDisk[];
  readonly repairs: number;
}

export function registerDiskMetrics(registry: Registry, disks: DiskMetricSources): void {
  const gauge = (name: string, labels: string[], help: string, of: (disk: ReservedDisk) => Series[]): Gauge =>
    new Gauge({
      name: `ration_blkio_disk_${name}`,
      help,
      labelNames: ['device', ...labels],
      registers: [registry],
      collect() {
        this.reset();
        for (const disk of disks.status())
          for (const [more, value] of of(disk))
            if (value !== undefined) this.set({ device: disk.device, ...more }, value);
      },
    });
  const capacityIn =
    (unit: 'bps' | 'iops') =>
    ({ capacity }: ReservedDisk): Series[] =>
      (['read', 'write'] as const).map((direction) => [{ direction }, capacity[`${direction}-${unit}`]]);

  gauge('capacity_bytes_per_second', ['direction'], 'The bytes that io.cost plans with.', capacityIn('bps'));
  gauge(
    'capacity_operations_per_second',
    ['direction'],
    'The IOPS that io.cost plans with.',
    capacityIn('iops'),
  );
  gauge('reserved_ratio', [], 'The part of the disk that is reserved.', ({ reserved }) => [[{}, reserved]]);
  gauge('capacity_too_high', [], '1 if the disk cannot give what io.cost hands out.', ({ reason }) => [
    [{}, Number(reason === TOO_HIGH)],
  ]);
  new Counter({
    name: 'ration_blkio_disk_repairs_total',
    help: 'Weights and io.cost settings that something else had changed, and that were put back.',
    registers: [registry],
    collect() {
      this.reset();
      this.inc(disks.repairs);
    },
  });
}
