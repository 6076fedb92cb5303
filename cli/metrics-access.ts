import type { Option } from 'commander';
import type { MetricsAccess } from '../shared/service/service.js';
import { flag } from './flags.js';

export function metricsAccessFlag(): Option {
  return flag('--metrics-access <who>', 'who may read metrics: local, pod-network or any', (text) =>
    parseMetricsAccess(text, process.env),
  ).default('local');
}

/** `pod-network` leaves the choice of callers to a NetworkPolicy, and none applies to a pod on the host's network. */
export function parseMetricsAccess(text: string, { POD_IP, HOST_IP }: NodeJS.ProcessEnv): MetricsAccess {
  if (text === 'local' || text === 'any') return text;
  if (text !== 'pod-network') throw new Error('write local, pod-network or any');
  if (!POD_IP || !HOST_IP)
    throw new Error(
      "it needs the variables POD_IP and HOST_IP, from the pod's status.podIP and status.hostIP",
    );
  return POD_IP === HOST_IP ? 'local' : 'any';
}
