import type { CounterConfiguration, GaugeConfiguration, Registry } from 'prom-client';
import { coalesce } from '../../shared/service/index.js';

type Definition = CounterConfiguration<string> & GaugeConfiguration<string>;

export const BY_DEVICE = ['namespace', 'pod', 'volume', 'device', 'direction'];

/** Defines metrics that `refresh` fills at each scrape. The registry asks them all at once, so they share one call. */
export function scrapedSeries(
  registry: Registry,
  refresh: () => Promise<void>,
): (name: string, labelNames: string[], help: string) => Definition {
  const collect = coalesce(refresh);
  return (name, labelNames, help) => ({
    name: `ration_blkio_${name}`,
    help,
    labelNames,
    registers: [registry],
    collect,
  });
}
