import { Gauge, type Registry } from 'prom-client';
import type { Hooks } from './hooks.js';

/** `hooks` is left out where NRI is not wanted, and the metric then has no series. */
export function registerNriMetric(registry: Registry, part: 'blkio' | 'cpu', hooks?: Pick<Hooks, 'status'>): void {
  new Gauge({
    name: `ration_${part}_nri_connected`,
    help: 'Whether the runtime calls the agent through NRI. Absent with --nri-socket off.',
    registers: [registry],
    collect() {
      if (hooks) this.set(Number(hooks.status().transport === 'nri'));
      else this.remove();
    },
  });
}
