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
  NotCleared: 'pending',
} as const satisfies Record<string, LimitState>;

export interface Condition {
  readonly state: LimitState;
  readonly reason: keyof typeof STATES;
  readonly message: string;
}

export function conditionOf(reason: Condition['reason'], message: string): Condition {
  return { state: STATES[reason], reason, message };
}

/** The Events for a container's new condition. `wasWarned` says whether the same container has had a Warning. */
export function eventsFor(container: string, { state, reason, message }: Condition, wasWarned: boolean): KubeEvent[] {
  const warning = (text: string): KubeEvent => ({ type: 'Warning', reason: 'GpuDriverLimitNotApplied', message: text });
  if (reason === 'NotCleared') return [warning(`container "${container}": ${reason}: ${message}`)];
  if (state !== 'applied') return [warning(`the driver does not cap container "${container}": ${reason}: ${message}`)];
  const late = `container "${container}" has run without the driver's cap, and what it took until now may not count; restart it`;
  return [
    ...(reason === 'AppliedLate' && !wasWarned ? [warning(late)] : []),
    { type: 'Normal', reason: 'GpuDriverLimitApplied', message: `container "${container}": ${message}` },
  ];
}
