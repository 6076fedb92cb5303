import { Gauge, type Registry } from 'prom-client';
import type { Pass } from './pass.js';
import { reportReservation } from './reservation-report.js';

/** A pod can ask to reserve for any number of volumes. This many of them are named. */
const MAX_NAMED_VOLUMES = 16;

/** The series are made anew from the latest passes at each scrape, so they go when their pod goes. */
export function registerReservationMetrics(registry: Registry, passes: () => Pass[]): void {
  const all = (): (ReturnType<typeof reportReservation> & { namespace: string; pod: string })[] =>
    passes().flatMap(({ pod: { metadata }, reservations }) => {
      const named = [...new Set(reservations.map(({ volume }) => volume))].slice(0, MAX_NAMED_VOLUMES);
      return reservations.map((each) => ({
        ...reportReservation(each),
        ...{ namespace: metadata.namespace, pod: metadata.name },
        volume: named.includes(each.volume) ? each.volume : '',
      }));
    });
  new Gauge({
    name: 'ration_blkio_reservation_state',
    help: 'Reservations by state and reason.',
    labelNames: ['namespace', 'pod', 'volume', 'key', 'state', 'reason'],
    registers: [registry],
    collect() {
      this.reset();
      for (const { namespace, pod, volume, key, state, reason } of all())
        this.inc({ namespace, pod, volume, key, state, reason });
    },
  });
  for (const [unit, ending] of [
    ['bytes', 'bps'],
    ['operations', 'iops'],
  ] as const) {
    new Gauge({
      name: `ration_blkio_reserved_${unit}_per_second`,
      help: `The ${unit} a second that are reserved for a volume.`,
      labelNames: ['namespace', 'pod', 'volume', 'direction'],
      registers: [registry],
      collect() {
        this.reset();
        for (const { namespace, pod, volume, key, actual } of all()) {
          const [direction, kind] = key.split('-');
          if (kind === ending) this.inc({ namespace, pod, volume, direction }, Number(actual));
        }
      },
    });
  }
}
