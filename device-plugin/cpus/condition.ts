import type { LimitState } from '../../shared/service/limit-state.js';

/** Every reason that a CPU request's condition can have, with its state. They appear in metrics. */
const STATES = {
  Pinned: 'applied',
  InvalidAnnotation: 'invalid',
  NoCpuRequest: 'invalid',
  NoGpu: 'invalid',
  PolicyOff: 'unsupported',
  KubeletStatic: 'unsupported',
  ExceedsNode: 'unsupported',
  TooManyContainers: 'unsupported',
  TooFewCpus: 'pending',
  NumaNodeTaken: 'pending',
  WaitingForGpu: 'pending',
  PodUnknown: 'pending',
  WriteFailed: 'pending',
  Applying: 'pending',
  NotApplied: 'pending',
} as const satisfies Record<string, LimitState>;

/** Whether a pod has the CPUs that it requests and, if not, why. `pending` means that waiting can help. */
export interface CpuCondition {
  readonly state: LimitState;
  readonly reason: keyof typeof STATES;
  readonly message: string;
}

export function cpuCondition(reason: CpuCondition['reason'], message: string): CpuCondition {
  return { state: STATES[reason], reason, message };
}
