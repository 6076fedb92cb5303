import { stat } from 'node:fs/promises';
import { registerNriMetric } from '../../shared/hooks/nri-metric.js';
import { ignoring, type Service } from '../../shared/service/index.js';
import { hasCpuAnnotation } from './annotations.js';
import { cpuCondition } from './condition.js';
import type { CpuAgent } from './cpu-agent.js';
import type { CpuDependencies } from './dependencies.js';
import { type CpuOptions, cpuStatePath, dropLiftedPins } from './policy.js';
import { CpuStatusCache } from './status-cache.js';

const POLICY_OFF = cpuCondition(
  'PolicyOff',
  "this node's GPU agent runs without --cpu-policy exclusive, so the pod shares all CPUs",
);

/** Starts the CPU policy, which runs until `service` stops. Throws if the node or the saved state rules it out. */
export async function startCpus(
  service: Service,
  options: CpuOptions,
  dependencies: CpuDependencies,
): Promise<CpuAgent> {
  if (options.cpuPolicy === 'exclusive')
    return (await import('./exclusive.js')).startExclusiveCpus(service, options, dependencies);

  // Containers keep the cpusets that the exclusive policy gave them, so its state must not be ignored.
  if (await stat(cpuStatePath(service.stateDir)).catch(ignoring('ENOENT'))) {
    const { openCpuState } = await import('./state-file.js');
    await (await openCpuState(service.stateDir, 'off', { signal: service.signal })).close();
  }
  await dropLiftedPins(service.stateDir);
  registerNriMetric(service.registry, 'cpu');
  const statusCache = new CpuStatusCache(dependencies, () => ({
    pins: [],
    of: () => ({ disabled: POLICY_OFF }),
  }));
  dependencies.pods.on('podChange', (versions) => {
    if (versions.some(({ metadata }) => hasCpuAnnotation(metadata.annotations))) statusCache.recordEvents();
  });
  statusCache.recordEvents();
  return {
    pins: [],
    on: () => undefined,
    admit: () => Promise.resolve(),
    status: () => ({ policy: 'off', pods: statusCache.pods, exclusive: null }),
  };
}
