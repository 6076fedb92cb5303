import type { KubeEvent } from '../../../shared/kube/index.js';
import type { LimitState } from '../../../shared/service/index.js';

/** Every reason that a container's limit in the driver can have. They appear in metrics. */
const STATES = {
  Applied: 'applied',
  AppliedLate: 'applied',
  OldDriver: 'unsupported',
  CgroupV1: 'unsupported',
  ReadOnlyCgroups: 'unsupported',
  NoController: 'unsupported',
  GpuLeftOut: 'unsupported',
  NoDriver: 'pending',
  NoCgroup: 'pending',
  CallFailed: 'pending',
} as const satisfies Record<string, LimitState>;

export interface Condition {
  readonly state: LimitState;
  readonly reason: keyof typeof STATES;
  readonly message: string;
}

export function conditionOf(reason: Condition['reason'], message: string): Condition {
  return { state: STATES[reason], reason, message };
}

export function eventFor(container: string, { state, reason, message }: Condition): KubeEvent {
  if (state === 'applied') {
    return {
      type: 'Normal',
      reason: 'GpuDriverLimitApplied',
      message: `container "${container}": ${message}`,
    };
  }
  return {
    type: 'Warning',
    reason: 'GpuDriverLimitNotApplied',
    message: `the driver does not cap container "${container}": ${reason}: ${message}`,
  };
}
