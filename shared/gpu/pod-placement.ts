import { type Condition, condition } from './condition.js';
import type { Grant } from './grant.js';
import type { PodGrants } from './load.js';
import { fitContainers, type PlaceableGpu, type PlacementRequest, type Strategy } from './placement.js';
import {
  allowedGpus,
  indexKeyOf,
  type NamedGpu,
  type PlacementAnnotations,
} from './placement-annotations.js';
import { type ContainerRequest, MAX_GPU_CONTAINERS } from './pod-requests.js';
import type { Profile } from './profile.js';
import { parseRequest } from './request.js';
import type { SearchBudget } from './search-budget.js';

export interface PodToPlace {
  /** In the order in which the containers start. `fixedGpus` are the UUIDs of those that one already runs on. */
  readonly requests: readonly (ContainerRequest & { readonly fixedGpus?: readonly string[] | undefined })[];
  readonly annotations: PlacementAnnotations;
}

export interface NodeToPlaceOn {
  readonly profile: Profile;
  readonly gpus: readonly (PlaceableGpu & NamedGpu)[];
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
  budget?: SearchBudget,
): (PlacementRequest & { grants: Grant[] })[] | Condition {
  const attempt = (indexed: Indexed): ReturnType<typeof placePod> => {
    const resolved = resolvePod(pod, node, indexed);
    if ('reason' in resolved) return resolved;
    return fitContainers(resolved.containers, node.gpus, others, resolved.strategy, budget);
  };
  const placed = attempt('all');
  return 'reason' in placed && node.profile.gpuIndexPrefix !== undefined ? attempt('shares') : placed;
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
  { requests, annotations }: PodToPlace,
  { profile, gpus }: { readonly profile: Profile; readonly gpus: readonly NamedGpu[] | undefined },
  indexed: Indexed = 'shares',
): ResolvedPod | Condition {
  const { selectors, strategy } = annotations;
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
    containers.push({ name, role, request, allowed });
  }
  return typeof strategy === 'object' ? strategy : { containers, strategy };
}
