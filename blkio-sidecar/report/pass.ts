import type { Share } from '../budgets/share-table.js';
import type { FoundVolume } from '../controls/io-control.js';
import type { ReservationOutcome } from '../controls/reservation-control.js';
import type { ActualLimits, Write } from '../controls/throttles.js';
import type { Condition } from '../model/condition.js';
import type { DevicePlan } from '../model/device-plan.js';
import type { PodPolicy } from '../policy/pod-policy.js';
import type { ThrottleTargets } from '../targets/pod-cgroups.js';
import type { StoragePod } from '../targets/storage-pod.js';

/** The result of reconciling one pod once. Its status, metrics and Events all derive from this. */
export interface Pass {
  pod: StoragePod;
  policy: PodPolicy;
  /** Those that have a limit, or had one. */
  volumes: FoundVolume[];
  reservations: ReservationOutcome[];
  targets: ThrottleTargets;
  plan: DevicePlan;
  /** Where a limit of the plan is divided. They move between passes, and `actual` with them. */
  shares: readonly Share[];
  /** As read back. */
  actual: ActualLimits;
  /** Throttles that came after their container's first IO. */
  late: Write[];
  /** Why the pod's part of the state is not on disk. */
  unsaved?: string;
  /** By device. */
  conditions: ReadonlyMap<string, Condition>;
}
