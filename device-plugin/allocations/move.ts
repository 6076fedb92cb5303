import type { Condition } from '../../shared/gpu/condition.js';
import type { SearchBudget } from '../../shared/gpu/search-budget.js';
import { type Allocation, ownerOf, type PodAllocations } from '../model/allocation.js';
import { containerKey, type Observation } from './observation.js';
import { asNeighbour, type Neighbour, place } from './place.js';

/** A test for whether an allocation has a GPU that has failed. Undefined while none has. */
export function onFailedGpu(gpus: Observation['gpus']): ((allocation: Allocation) => boolean) | undefined {
  const failed = new Set(gpus?.filter(({ fault }) => fault !== undefined).map(({ uuid }) => uuid));
  return failed.size > 0 ? ({ grants }) => grants.some(({ uuid }) => failed.has(uuid)) : undefined;
}

/**
 * Finds healthy GPUs for those of a pod's containers that have stopped on a failed one: for all of them, or for none.
 * Gives their allocations as they would then be, or why there is no room.
 */
export function move(
  { allocations, ...identity }: PodAllocations,
  others: readonly Neighbour[],
  seen: Observation,
  budgetOf: (namespace: string) => SearchBudget,
): Allocation[] | Condition {
  const { uid } = identity;
  const pod = seen.pods.get(uid);
  if (typeof pod !== 'object' || pod.deletionDeadline !== undefined || seen.starting?.has(uid)) return [];
  const moving = movingAmong(allocations, seen);
  const requests = pod.requests.filter(({ container }) =>
    moving.some((each) => ownerOf(each).container === container),
  );
  if (requests.length === 0) return [];

  const staying = { ...identity, allocations: allocations.filter((each) => !moving.includes(each)) };
  const placed = place(
    uid,
    seen.requested?.get(uid) ?? [],
    [...others, asNeighbour(staying, seen)],
    { ...seen, pods: new Map([[uid, { ...pod, requests }]]), specs: new Map() },
    budgetOf,
  );
  if ('reason' in placed) return placed;
  return moving.flatMap((allocation) => {
    const grants = placed.find(({ id }) => id === allocation.id)?.grants;
    return grants ? { ...allocation, grants } : [];
  });
}

/** Init containers reuse the room of the others, so they are placed anew with the last of those to leave. */
function movingAmong(allocations: readonly Allocation[], seen: Observation): Allocation[] {
  const isInit = (allocation: Allocation): boolean => ownerOf(allocation).role === 'init';
  const failed = allocations.filter(onFailedGpu(seen.gpus) ?? (() => false));
  const stopped = allocations.filter((each) => hasStopped(each, seen));
  const lasting = stopped.filter((each) => failed.includes(each) && !isInit(each));
  return failed.every((each) => stopped.includes(each)) ? [...lasting, ...stopped.filter(isInit)] : lasting;
}

function hasStopped({ source, consumers }: Allocation, seen: Observation): boolean {
  return (
    source === seen.source.name &&
    consumers.every((consumer) => seen.activeContainers?.has(containerKey(consumer)) === false)
  );
}
