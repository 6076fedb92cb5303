// What the pods that a GPU has already mean to a pod that is being placed: its replicas, and anti-affinity.
import { GPU_KEYS } from '../annotation-keys.js';
import { MAX_LABELS, MAX_LABELS_LENGTH, selectionCost, selects } from './label-selector.js';
import type { PodGrants } from './load.js';
import type { Replicas } from './placement.js';
import type { PodAffinity } from './pod-affinity.js';
import type { SearchBudget } from './search-budget.js';

export interface AffinityPod {
  readonly uid: string;
  readonly namespace: string;
  readonly name: string;
  readonly terminating: boolean;
  readonly affinity: PodAffinity;
}

/** A pod on one of its GPUs. */
export interface Resident {
  readonly uuid: string;
  readonly pod: AffinityPod;
}

/** Why anti-affinity keeps a pod off a resident's GPU. */
export interface Conflict {
  readonly resident: AffinityPod;
  /** Whose selector it is. */
  readonly selectorOf: 'pod' | 'resident';
}

export function residentsOf(pod: AffinityPod, containers: PodGrants): Resident[] {
  const uuids = new Set(containers.flatMap(({ grants }) => grants.map(({ uuid }) => uuid)));
  return [...uuids].map((uuid) => ({ uuid, pod }));
}

/** By UUID, for the GPUs that have any. */
export function replicasOf(pod: AffinityPod, residents: readonly Resident[]): Map<string, Replicas> {
  const { controllerUid, deployment } = pod.affinity;
  const replicas = new Map<string, Replicas>();
  if (controllerUid === undefined) return replicas;
  for (const { uuid, pod: other } of residents) {
    if (other.terminating || !isPeer(pod, other)) continue;
    const isCurrent = other.affinity.controllerUid === controllerUid;
    if (!isCurrent && (deployment === undefined || other.affinity.deployment !== deployment)) continue;
    const counted = replicas.get(uuid);
    const current = (counted?.current ?? 0) + Number(isCurrent);
    const old = (counted?.old ?? 0) + Number(!isCurrent);
    replicas.set(uuid, { current, old, onlyOld: false });
  }
  for (const [uuid, counted] of replicas) {
    const all = residents.filter((resident) => resident.uuid === uuid && !resident.pod.terminating);
    if (all.length === counted.old) replicas.set(uuid, { ...counted, onlyOld: true });
  }
  return replicas;
}

/**
 * By UUID, the GPUs that anti-affinity closes to a pod. As in Kubernetes' own, either pod's selector counts, and so
 * does a terminating pod. Undefined if there is a selector to match and `budget` is spent.
 */
export function conflictsOf(
  pod: AffinityPod,
  residents: readonly Resident[],
  budget: SearchBudget,
): Map<string, Conflict> | undefined {
  const conflicts = new Map<string, Conflict>();
  function avoids({ antiAffinity }: PodAffinity, { labels }: PodAffinity): boolean {
    if (!antiAffinity || 'reason' in antiAffinity) return false;
    if (labels === undefined) return true;
    budget.spend(selectionCost(antiAffinity, labels));
    return selects(antiAffinity, labels);
  }
  for (const { uuid, pod: resident } of residents) {
    if (!pod.affinity.antiAffinity && !resident.affinity.antiAffinity) continue;
    if (!isPeer(pod, resident) || conflicts.has(uuid)) continue;
    if (budget.isSpent) return undefined;
    if (avoids(pod.affinity, resident.affinity)) conflicts.set(uuid, { resident, selectorOf: 'pod' });
    else if (avoids(resident.affinity, pod.affinity))
      conflicts.set(uuid, { resident, selectorOf: 'resident' });
  }
  return conflicts;
}

export function describeConflict(pod: AffinityPod, { resident, selectorOf }: Conflict): string {
  const [selecting, selected] = selectorOf === 'pod' ? [pod, resident] : [resident, pod];
  const { antiAffinity } = selecting.affinity;
  const quoted = antiAffinity && 'quoted' in antiAffinity ? antiAffinity.quoted : GPU_KEYS.antiAffinity;
  const other = `pod "${resident.name}"`;
  const [owner, target] = selectorOf === 'pod' ? ['this pod', other] : [other, 'this pod'];
  const matches =
    selected.affinity.labels === undefined
      ? `may match ${target}, whose labels are unknown, or over ${MAX_LABELS} or ${MAX_LABELS_LENGTH} characters`
      : `matches ${target}`;
  return `${owner} has ${quoted}, which ${matches}`;
}

/** Some of a pod's containers may be placed while its others stay, so it can be among the residents itself. */
function isPeer(pod: AffinityPod, other: AffinityPod): boolean {
  return other.namespace === pod.namespace && other.uid !== pod.uid;
}
