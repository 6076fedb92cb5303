import { stat } from 'node:fs/promises';
import { ignoring, type Service } from '../../shared/service/index.js';
import type { CpuStatus } from '../model/cpu-status.js';
import { CpuBook } from './cpu-book.js';
import type { CpuOptions, CpuParts } from './cpu-parts.js';
import type { CpuView } from './cpu-view.js';
import { cpuStatePath } from './policy.js';
import type { CpuRefusal } from './refusal.js';
import { hasCpuAnnotation } from './wish.js';

export interface CpuAgent extends CpuView {
  /** Resolves when the GPU containers of these pods may start. Otherwise it rejects with the reason. */
  admit(podUids: readonly string[]): Promise<void>;
  status(): CpuStatus;
}

const POLICY_OFF: CpuRefusal = {
  reason: 'PolicyOff',
  message: "this node's GPU agent runs without --cpu-policy exclusive, so the pod shares all CPUs",
};

/** Starts the CPU policy, which runs until `service` stops. Throws if the node or the saved state rules it out. */
export async function startCpus(service: Service, options: CpuOptions, parts: CpuParts): Promise<CpuAgent> {
  if (options.cpuPolicy === 'exclusive')
    return (await import('./exclusive.js')).startExclusiveCpus(service, options, parts);

  // Containers keep the cpusets that the exclusive policy gave them, so its state must not be passed over.
  if (await stat(cpuStatePath(service.stateDir)).catch(ignoring('ENOENT'))) {
    const { openCpuState } = await import('./state-file.js');
    await (await openCpuState(service.stateDir, 'off', { signal: service.signal })).close();
  }
  const book = new CpuBook(parts, () => ({ pins: [], of: () => ({ outOfService: POLICY_OFF }) }));
  parts.pods.on('podChange', (versions) => {
    if (versions.some(({ metadata }) => hasCpuAnnotation(metadata.annotations))) book.announce();
  });
  book.announce();
  return {
    pins: [],
    defaultCpus: undefined,
    onChange: () => undefined,
    admit: () => Promise.resolve(),
    status: () => ({ policy: 'off', pods: book.pods, exclusive: null }),
  };
}
