import type { Restriction } from '../../shared/gpu/restriction.js';
import type { Gpu } from './nvml-messages.js';

/** Of nvmlComputeMode_t. The others are exclusive to a thread or to a process. */
const COMPUTE_MODE = { default: 0, prohibited: 2 };

/** The strictest that applies. */
export function restrictionOf({
  computeMode = COMPUTE_MODE.default,
  memoryBytes,
}: Pick<Gpu, 'computeMode' | 'memoryBytes'>): Restriction | undefined {
  if (computeMode === COMPUTE_MODE.prohibited) return 'ComputeProhibited';
  if (computeMode !== COMPUTE_MODE.default) return 'ExclusiveMode';
  return memoryBytes === 0 ? 'MemoryUnknown' : undefined;
}
