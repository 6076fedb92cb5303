import { Gauge, type Registry } from 'prom-client';

/** Unread namespaces leave the sidecar ready, so an alert needs this. */
export function registerPolicyMetric(registry: Registry, areNamespacesRead: () => boolean): void {
  new Gauge({
    name: 'ration_blkio_namespaces_readable',
    help: 'Whether the defaults and ceilings of Namespaces are up to date.',
    registers: [registry],
    collect() {
      this.set(Number(areNamespacesRead()));
    },
  });
}
