import { type Condition, condition } from './condition.js';
import type { Grant } from './grant.js';
import type { PodGrants } from './load.js';
import { type AffinityPod, conflictsOf, describeConflict, replicasOf, type Resident } from './neighbours.js';
import {
  BUDGET_SPENT,
  fitContainers,
  type Neighbourhood,
  type PlaceableGpu,
  PLACEMENT_STEPS,
  type PlacementRequest,
  type Strategy,
} from './placement.js';
import {
  allowedGpus,
  indexKeyOf,
  type NamedGpu,
  type PlacementAnnotations,
} from './placement-annotations.js';
import { type ContainerRequest, MAX_GPU_CONTAINERS } from './pod-requests.js';
import type { Profile } from './profile.js';
import { parseRequest } from './request.js';
import { SearchBudget } from './search-budget.js';

export interface PodToPlace {
  /** In the order in which the containers start. `fixedGpus` are the UUIDs of those that one already runs on. */
  readonly requests: readonly (ContainerRequest & { readonly fixedGpus?: readonly string[] | undefined })[];
  readonly annotations: PlacementAnnotations;
  /** Without it, other pods only take room. */
  readonly identity?: AffinityPod | undefined;
  /** The UUIDs of the GPUs of its shares that are not among `requests`. */
  readonly sharesOn?: readonly string[] | undefined;
}

export interface NodeToPlaceOn {
  readonly profile: Profile;
  readonly gpus: readonly (PlaceableGpu & NamedGpu)[];
  readonly residents: readonly Resident[];
}

/** A pod's requests as a node's profile and the pod's annotations make them. */
export interface ResolvedPod {
  readonly containers: readonly PlacementRequest[];
  readonly strategy: Strategy;
}

/** The containers for which a scheduler's choice of GPUs, in the profile's annotation, is binding. */
type Indexed = 'all' | 'shares';

/**
 * The placing decision, which the node makes and the monitor forecasts: grants for all of a pod's containers, in
 * their order, or why there are none. A scheduler's choice of GPU binds a share, but whole GPUs may be any free ones.
 */
export function placePod(
  pod: PodToPlace,
  node: NodeToPlaceOn,
  others: readonly PodGrants[],
  budget = new SearchBudget(PLACEMENT_STEPS),
): (PlacementRequest & { grants: Grant[] })[] | Condition {
  const attempt = (indexed: Indexed): ReturnType<typeof placePod> => {
    const resolved = resolvePod(pod, node, indexed);
    if ('reason' in resolved) return resolved;
    const neighbours = pod.identity && neighbourhoodOf(pod.identity, node.residents, budget);
    if (neighbours && 'reason' in neighbours) return neighbours;
    return fitContainers(resolved.containers, node.gpus, others, resolved.strategy, budget, neighbours);
  };
  const placed = attempt('all');
  return 'reason' in placed && node.profile.gpuIndexPrefix !== undefined ? attempt('shares') : placed;
}

function neighbourhoodOf(
  pod: AffinityPod,
  residents: readonly Resident[],
  budget: SearchBudget,
): Neighbourhood | Condition {
  const conflicts = conflictsOf(pod, residents, budget);
  if (!conflicts) return BUDGET_SPENT;
  const closed = new Map([...conflicts].map(([uuid, conflict]) => [uuid, describeConflict(pod, conflict)]));
  return { replicas: replicasOf(pod, residents), closed };
}

/** Why a pod with this many GPU containers is placed on no node. */
export function tooManyContainers(count: number): Condition | undefined {
  return count > MAX_GPU_CONTAINERS
    ? condition(
        'TooLarge',
        `the pod has ${count} GPU containers, and a node places at most ${MAX_GPU_CONTAINERS}`,
      )
    : undefined;
}

/** Applies the profile's rules and the annotations. Without `gpus`, it finds only what is wrong on any node. */
export function resolvePod(
  { requests, annotations, identity, sharesOn }: PodToPlace,
  { profile, gpus }: { readonly profile: Profile; readonly gpus: readonly NamedGpu[] | undefined },
  indexed: Indexed = 'shares',
): ResolvedPod | Condition {
  const { selectors, strategy, together } = annotations;
  const narrowed = gpus && selectors.size > 0 ? allowedGpus(annotations, gpus) : undefined;
  const containers: PlacementRequest[] = [];
  for (const { container: name, role, appIndex, core, memory, fixedGpus } of requests) {
    const request = parseRequest(name, core, memory, profile);
    if ('reason' in request) return request;
    const isIndexed = role === 'app' && (indexed === 'all' || request.kind === 'share');
    const indexKey = narrowed && isIndexed ? indexKeyOf(profile, appIndex) : undefined;
    const hasIndex = gpus && indexKey !== undefined && selectors.has(indexKey);
    const allowed = fixedGpus ?? (hasIndex ? allowedGpus(annotations, gpus, indexKey) : narrowed);
    if (allowed && 'reason' in allowed) return allowed;
    const staysTogether = together === true && request.kind === 'share';
    const beside =
      staysTogether && sharesOn?.length
        ? sharesOn.filter((uuid) => allowed?.includes(uuid) ?? true)
        : undefined;
    containers.push({ name, role, request, allowed: beside ?? allowed, together: staysTogether });
  }
  const antiAffinity = identity?.affinity.antiAffinity;
  if (antiAffinity && 'reason' in antiAffinity) return antiAffinity;
  if (typeof together === 'object') return together;
  return typeof strategy === 'object' ? strategy : { containers, strategy };
}
