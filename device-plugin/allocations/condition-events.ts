import { type Condition, describeCondition } from '../../shared/gpu/condition.js';
import type { KubeEvent } from '../../shared/kube/index.js';
import { allowsStart, granted, podCondition, type PodStatus, WARNINGS } from '../model/pod-status.js';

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
  const hasRecovered = !warning && before?.reason !== 'MemoryUnavailable';
  if (!before || !allowsStart(before) || hasRecovered) {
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
