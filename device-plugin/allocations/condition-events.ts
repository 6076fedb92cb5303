import { type Condition, describeCondition } from '../../shared/gpu/condition.js';
import type { KubeEvent } from '../../shared/kube/index.js';
import { allowsStart, granted, podCondition, type PodStatus } from '../model/pod-status.js';

/** The Warnings for conditions that let containers start. `Stale` has none: each pod would get one at every outage. */
const WARNINGS: Partial<Record<Condition['reason'], string>> = {
  MemoryUnavailable: 'GpuMemoryUnavailable',
  AllocationLost: 'GpuAllocationLost',
};

/** The Events for a change in a pod's status. */
export function eventsBetween(before: PodStatus | undefined, now: PodStatus): KubeEvent[] {
  const warnings = now.ignored
    .filter((message) => !before?.ignored.includes(message))
    .map((message): KubeEvent => ({ type: 'Warning', reason: 'GpuAnnotationIgnored', message }));
  return [...conditionEvents(before?.condition, now), ...warnings];
}

function conditionEvents(before: Condition | undefined, { condition, allocations }: PodStatus): KubeEvent[] {
  const { state, reason, message } = condition;
  // A pending condition may be worded anew at each pass: NoRoom lists what is free. Other messages follow an edit.
  const isReworded = (state === 'invalid' || state === 'unsupported') && before?.message !== message;
  if (before?.reason === reason && !isReworded) return [];
  if (reason === 'GpuUnhealthy') return [{ type: 'Warning', reason, message }];
  if (!allowsStart(condition))
    return [{ type: 'Warning', reason: 'GpuShareRefused', message: describeCondition(condition) }];

  const events: KubeEvent[] = [];
  const warning = WARNINGS[reason];
  const wasWarned = before && before.reason in WARNINGS && before.reason !== 'MemoryUnavailable';
  if (!before || !allowsStart(before) || (wasWarned && !warning)) {
    events.push({
      type: 'Normal',
      reason: before?.reason === 'GpuUnhealthy' ? 'GpuRecovered' : 'GpuShareGranted',
      message: podCondition(allocations.map(granted)).message,
    });
  }
  if (warning) events.push({ type: 'Warning', reason: warning, message });
  else if (before?.reason === 'MemoryUnavailable')
    events.push({
      type: 'Normal',
      reason: 'GpuMemoryAvailable',
      message: 'its GPU memory is all there again',
    });
  return events;
}
