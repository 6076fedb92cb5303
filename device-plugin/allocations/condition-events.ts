import type { CoreLimit } from '../../shared/gpu/annotations.js';
import type { Grant } from '../../shared/gpu/grant.js';
import { type Refusal, REFUSAL_STATES } from '../../shared/gpu/condition.js';
import { CORE_PER_GPU } from '../../shared/gpu/resources.js';
import type { KubeEvent } from '../../shared/kube/index.js';
import type { PlacedContainer } from './placements-format.js';

/** Where one pod stands. */
export interface Share extends CoreLimit {
  readonly uid: string;
  /** Both are empty while the API server has not shown the pod. */
  readonly namespace: string;
  readonly name: string;
  /** Empty unless it is placed. */
  readonly containers: readonly PlacedContainer[];
  /** Why its containers cannot start. */
  readonly refusal: Refusal | undefined;
}

/** The Events that tell a pod what has changed. */
export function eventsBetween(before: Share | undefined, share: Share): KubeEvent[] {
  const warnings = share.ignored
    .filter((message) => !before?.ignored.includes(message))
    .map((message): KubeEvent => ({ type: 'Warning', reason: 'GpuAnnotationIgnored', message }));
  return isNews(before, share) ? [standingEvent(before, share), ...warnings] : warnings;
}

function isNews(before: Share | undefined, { refusal }: Share): boolean {
  if (!before || before.refusal?.reason !== refusal?.reason) return true;
  // What can be waited out may be worded anew at each pass: NoRoom lists what is free. The rest follows an edit.
  return (
    !!refusal && REFUSAL_STATES[refusal.reason] !== 'pending' && before.refusal?.message !== refusal.message
  );
}

function standingEvent(before: Share | undefined, share: Share): KubeEvent {
  const { refusal } = share;
  if (refusal?.reason === 'GpuUnhealthy') return { type: 'Warning', ...refusal };
  if (refusal) return { type: 'Warning', reason: 'GpuShareRefused', message: describeRefusal(refusal) };
  const reason = before?.refusal?.reason === 'GpuUnhealthy' ? 'GpuRecovered' : 'GpuShareGranted';
  return { type: 'Normal', reason, message: describeGrants(share) };
}

export function describeGrants({ containers }: Share): string {
  return containers
    .map(({ name, gpus }) => `container "${name}" has ${gpus.map(describeGrant).join(' and ')}`)
    .join('; ');
}

export function describeRefusal({ reason, message }: Refusal): string {
  return `${reason}: ${message}`;
}

function describeGrant({ uuid, core, memoryBytes }: Grant): string {
  return core === CORE_PER_GPU ? `all of ${uuid}` : `${core}% and ${memoryBytes / 2 ** 20} MiB of ${uuid}`;
}
