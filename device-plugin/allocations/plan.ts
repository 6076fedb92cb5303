import { type Annotations, readCoreLimit } from '../../shared/gpu/annotations.js';
import { type Condition, condition, NO_DRIVER } from '../../shared/gpu/condition.js';
import type { PodGrants } from '../../shared/gpu/load.js';
import { type PlaceableGpu, PLACEMENT_STEPS } from '../../shared/gpu/placement.js';
import {
  indexKeysOf,
  type NamedGpu,
  parsePlacementAnnotations,
} from '../../shared/gpu/placement-annotations.js';
import { placePod, resolvePod, tooManyContainers } from '../../shared/gpu/pod-placement.js';
import type { ContainerRequest } from '../../shared/gpu/pod-requests.js';
import type { Profile } from '../../shared/gpu/profile.js';
import { budgetsByNamespace, type SearchBudget } from '../../shared/gpu/search-budget.js';
import {
  type Allocation,
  type AllocationId,
  groupByPod,
  ownerOf,
  type PodAllocations,
  podGrantsOf,
  podUidsOf,
} from '../model/allocation.js';
import type { AllocationSource, RequestedAllocation, RequestedPods } from '../model/allocation-source.js';
import type { Occupancy } from '../usage/memory-tracker.js';

/** A pod that has not ended, as the API server describes it. */
export interface LivePod {
  /** For a static pod this is its mirror's UID, not the one that kubelet uses. */
  readonly apiUid: string;
  readonly namespace: string;
  readonly name: string;
  readonly annotations: Annotations;
  readonly requests: readonly ContainerRequest[];
}

/** Whatever could not be observed is undefined. Nothing is freed because of it. */
export interface Observation {
  readonly profile: Profile;
  readonly source: Pick<AllocationSource, 'name' | 'owns'>;
  readonly requested: RequestedPods | undefined;
  readonly gpus: readonly (PlaceableGpu & NamedGpu)[] | undefined;
  /** It is read only while a pod waits for a GPU. */
  readonly occupancy?: Occupancy | undefined;
  readonly saved: readonly Allocation[];
  /** Those of pods that the state file has lost, as their CDI specs describe them. */
  readonly recovered: readonly Allocation[];
  /** The CDI specs on disk, with the UUIDs of the GPUs that each gives. */
  readonly specs: ReadonlyMap<AllocationId, readonly string[]>;
  /** By UID. `ended` is certain: a pod that a cache merely lacks has no entry. */
  readonly pods: ReadonlyMap<string, LivePod | 'ended'>;
  /** The UIDs of pods with a container that is created or running. */
  readonly active: ReadonlySet<string> | undefined;
  /** The UIDs of pods with a ready sandbox. */
  readonly sandboxes: ReadonlySet<string> | undefined;
}

export interface Plan {
  readonly allocations: readonly Allocation[];
  /** Why a pod has no allocations, by UID. */
  readonly unplaced: ReadonlyMap<string, Condition>;
  /** Specs that no container will ask for again. */
  readonly obsoleteSpecs: readonly AllocationId[];
}

/** A placed pod. Its grants are listed once, since each later pod of a pass is placed beside it. */
type Neighbour = PodAllocations & { readonly grants: PodGrants };

/** Whether no further container will start with an allocation. That is never known of another source's. */
export function isFinished(
  allocation: Allocation,
  { source, requested, pods }: Pick<Observation, 'source' | 'requested' | 'pods'>,
): boolean {
  return (
    allocation.source === source.name &&
    allocation.consumers.every(
      ({ podUid }) => pods.get(podUid) === 'ended' || requested?.has(podUid) === false,
    )
  );
}

/** Whether a source that can tell does not list one of its own allocations. */
export function isUnlisted(
  allocation: Allocation,
  { source, requested }: Pick<Observation, 'source' | 'requested'>,
): boolean {
  if (!requested || allocation.source !== source.name) return false;
  const { podUid, container } = ownerOf(allocation);
  return !requested.get(podUid)?.some((request) => request.container === container);
}

/** Whether its source has forgotten it although its pod lives. kubelet stops the sandbox of a pod that it drops. */
export function isLost(allocation: Allocation, seen: Observation): boolean {
  const { podUid } = ownerOf(allocation);
  return (
    isUnlisted(allocation, seen) &&
    typeof seen.pods.get(podUid) === 'object' &&
    (seen.sandboxes?.has(podUid) ?? true)
  );
}

/** Decides which allocations stay, and places the pods that have none. */
export function plan(seen: Observation): Plan {
  const { source, requested, pods, active, specs } = seen;
  // A force-deleted pod leaves the API at once, while its processes still hold their memory.
  const isInUse = ({ consumers }: Allocation): boolean =>
    consumers.some(({ podUid }) => active?.has(podUid) ?? true);
  const allocations = [...seen.saved, ...seen.recovered.filter((each) => isFinished(each, seen))]
    .filter((each) => !isFinished(each, seen) || isInUse(each) || isLost(each, seen))
    .map((each) => withCurrentId(each, seen));

  const live = [...(requested ?? [])].filter(([uid]) => pods.get(uid) !== 'ended');
  const placed = podUidsOf(allocations);
  const waiting = live.filter(([uid]) => !placed.has(uid));
  const unplaced = new Map<string, Condition>();
  // A pod with a spec may be running, although the state file has lost it, so it goes first. Then the oldest.
  const rank = ([, requests]: (typeof waiting)[number]): number => (hasSpec(requests, seen) ? 0 : 1);
  const neighbours = waiting.length > 0 ? groupByPod(allocations).map(asNeighbour) : [];
  const budgetOf = budgetsByNamespace(PLACEMENT_STEPS);
  for (const [uid, requests] of waiting.sort((a, b) => rank(a) - rank(b))) {
    const outcome = place(uid, requests, neighbours, seen, budgetOf);
    if ('reason' in outcome) {
      unplaced.set(uid, outcome);
      continue;
    }
    allocations.push(...outcome);
    neighbours.push(...groupByPod(outcome).map(asNeighbour));
  }

  const needed = new Set<AllocationId | undefined>(allocations.map(({ id }) => id));
  for (const [, requests] of live) for (const { id } of requests) needed.add(id);
  // While the source cannot tell, a spec that we know nothing of may be that of a running container.
  const known = requested ? [...specs.keys()] : seen.saved.map(({ id }) => id);
  return {
    allocations: allocations.map((each) => withCoreLimit(each, seen)),
    unplaced,
    obsoleteSpecs: known.filter((id) => !needed.has(id) && source.owns(id)),
  };
}

function asNeighbour(pod: PodAllocations): Neighbour {
  const { uid, namespace, name, allocations } = pod;
  return { uid, namespace, name, allocations, grants: podGrantsOf(pod) };
}

/** A source may give a container a new id, as when a static pod returns. Its GPUs stay. */
function withCurrentId(allocation: Allocation, { source, requested }: Observation): Allocation {
  if (allocation.source !== source.name) return allocation;
  const { podUid, container } = ownerOf(allocation);
  const id = requested?.get(podUid)?.find((request) => request.container === container)?.id;
  return id === undefined || id === allocation.id ? allocation : { ...allocation, id };
}

function withCoreLimit(allocation: Allocation, { pods, profile }: Observation): Allocation {
  const pod = pods.get(ownerOf(allocation).podUid);
  if (typeof pod !== 'object') return allocation;
  const { coreLimit } = readCoreLimit(pod.annotations, profile, allocation.coreLimit);
  return coreLimit === allocation.coreLimit ? allocation : { ...allocation, coreLimit };
}

function hasSpec(requests: readonly RequestedAllocation[], { specs }: Observation): boolean {
  return requests.some(({ id }) => id !== undefined && specs.has(id));
}

/** Places all of a pod's containers or none. It gives none, and no reason, while the source lacks some of them. */
function place(
  podUid: string,
  requested: readonly RequestedAllocation[],
  neighbours: readonly Neighbour[],
  seen: Observation,
  budgetOf: (namespace: string) => SearchBudget,
): Allocation[] | Condition {
  const pod = seen.pods.get(podUid);
  if (typeof pod !== 'object')
    return condition(
      'PodUnknown',
      'the API server has not shown this pod yet; check that the agent can reach it',
    );
  const mayRun = hasSpec(requested, seen);
  const tooMany = mayRun ? undefined : tooManyContainers(pod.requests.length);
  if (tooMany) return tooMany;
  const requests = pod.requests.flatMap((inSpec) => {
    const request = requested.find(({ container }) => container === inSpec.container);
    return request ? { ...inSpec, ...request, fixedGpus: request.id && seen.specs.get(request.id) } : [];
  });
  if (requests.length < pod.requests.length) return [];

  // A pod with a spec keeps its GPUs, whatever has become of them, of its annotations or of the rules.
  const profile = mayRun ? { ...seen.profile, minShareMemory: 1, sharing: true } : seen.profile;
  const annotations = parsePlacementAnnotations(
    mayRun ? {} : pod.annotations,
    indexKeysOf(profile, requests),
  );
  const toPlace = { requests, annotations };
  const gpus = mayRun
    ? seen.gpus?.map((gpu) => ({ ...gpu, fault: undefined, restriction: undefined }))
    : seen.gpus;
  const occupancy = mayRun ? undefined : seen.occupancy;

  const resolved = resolvePod(toPlace, { profile, gpus: undefined });
  if ('reason' in resolved) return resolved;
  const foreign = requests.find(({ id }) => id === undefined);
  if (foreign) {
    const message = `another device plugin allocated container "${foreign.container}"; delete the pod so that it is admitted again`;
    return condition('AllocationUnknown', message);
  }
  if (!gpus) return NO_DRIVER;

  const attempt = (overuse: 'stays' | 'ends'): ReturnType<typeof placePod> => {
    const inUse = gpus.map((gpu) => ({ ...gpu, occupiedBytes: occupancy?.(gpu, neighbours, overuse) }));
    return placePod(
      toPlace,
      { profile, gpus: inUse },
      neighbours.map(({ grants }) => grants),
      mayRun ? undefined : budgetOf(pod.namespace),
    );
  };
  // Free memory comes first. But a pod above its share must not keep another from the room that it has taken.
  let placed = attempt('stays');
  if (occupancy && 'reason' in placed && placed.reason === 'NoRoom') placed = attempt('ends');
  if ('reason' in placed) return placed;

  return placed.flatMap(({ name: container, role, grants }, position): Allocation | [] => {
    const id = requests[position]?.id;
    const owner = { podUid, namespace: pod.namespace, pod: pod.name, container, role };
    return id ? { id, source: seen.source.name, consumers: [owner], grants } : [];
  });
}
