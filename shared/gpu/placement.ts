import { shortUuid } from './gpu-uuid.js';
import { CORE_PER_GPU, type GpuCapacity, MEMORY_UNIT_BYTES, memoryUnits } from './resources.js';
import { cheapestSets, compareCosts, type ConnectedGpu, connectionCost } from './connection.js';
import { type ContainerGrants, gpuLoad, type Load, type PodGrants, podLoad } from './load.js';
import type { Grant, Role } from './grant.js';
import { condition, type Condition } from './condition.js';
import type { Request } from './request.js';
import { admits, describeRestriction, type Restriction } from './restriction.js';
import { SearchBudget } from './search-budget.js';

/** For one search. This much work settles any likely pod, and bounds the rest. */
const MAX_STEPS = 160_000;
/** For all the searches of one decision. A pod that fails is searched for again, to say why. */
export const PLACEMENT_STEPS = 2 * MAX_STEPS;
/** Once its budget is spent, a pod with at most this many containers still gets each one's first choice. */
const FEW_CONTAINERS = 4;
/** A message names no more containers than this. */
const NAMED_CONTAINERS = 4;

const BUDGET_SPENT = condition(
  'NoRoom',
  'other pods of its namespace wait on this node, and use up the search for GPUs; delete those that cannot fit',
);

export const STRATEGIES = ['pack', 'spread'] as const;
export type Strategy = (typeof STRATEGIES)[number];

export interface PlaceableGpu extends GpuCapacity, ConnectedGpu {
  /** While it has one, it takes no new allocation. */
  readonly fault?: string | undefined;
  readonly restriction?: Restriction | undefined;
  /** Memory that is in use outside every allocation. */
  readonly occupiedBytes?: number | undefined;
}

/** One container to find GPUs for. */
export interface PlacementRequest {
  readonly name: string;
  readonly role: Role;
  readonly request: Request;
  /** If set, the UUIDs of the only GPUs that it may get. */
  readonly allowed?: readonly string[] | undefined;
}

/** A GPU, and what other pods leave of it. */
export interface Room {
  readonly gpu: PlaceableGpu;
  readonly free: Load;
}

/** One GPU that a container could have. */
interface Option {
  readonly gpu: PlaceableGpu;
  readonly grant: Grant;
  /** The core that it would add to what the pod is allocated. */
  readonly addedCore: number;
  readonly left: Load;
}

/**
 * Finds GPUs for all of a pod's containers, given in the order in which they start, or for none. Returns
 * each container with its grants, in the same order.
 */
export function fitContainers<C extends PlacementRequest>(
  containers: readonly C[],
  gpus: readonly PlaceableGpu[],
  others: readonly PodGrants[],
  strategy: Strategy = 'pack',
  budget = new SearchBudget(PLACEMENT_STEPS),
): (C & { grants: Grant[] })[] | Condition {
  if (isPastBudget(containers, budget)) return BUDGET_SPENT;
  const rooms = roomsLeft(gpus, others);
  const placed = searchBest(containers, rooms.filter(isHealthy), strategy, budget);
  if (placed) return placed;

  const wants = describeRequests(containers);
  const isOpen = ({ gpu }: Room): boolean => containers.some((container) => mayUse(container, gpu));
  const narrowed = rooms.every(isOpen) ? '' : ' that its annotations allow';
  const vacated = gpus.map((gpu) => ({ ...gpu, occupiedBytes: 0 }));
  const empty = roomsLeft(vacated, []).filter(isOpen);
  if (!search(containers, empty, 'pack', budget)) {
    const causes = empty.flatMap(({ gpu: { uuid, restriction } }) =>
      restriction ? describeRestriction(shortUuid(uuid), restriction) : [],
    );
    if (causes.length > 0 && search(containers, empty.map(unrestricted), 'pack', budget))
      return condition('GpuRestricted', `no GPU${narrowed} takes ${wants}: ${causes.join('. ')}`);
    const doubt = budget.isSpent && containers.length > 1 ? ', as far as a bounded search can tell' : '';
    const message = `this node's GPUs${narrowed} are too few or too small for ${wants}${doubt}; they hold ${describeRooms(empty)}`;
    return condition('TooLarge', message);
  }
  const free = rooms
    .filter(isOpen)
    .map((room) => describeRoom(room, room.gpu.fault === undefined ? room.gpu.restriction : 'unhealthy'));
  return condition('NoRoom', `no GPU${narrowed} has room for ${wants}; free now: ${free.join(', ')}`);
}

/**
 * Places a pod wherever `fitContainers` would find room for it, but does not weigh the links between whole GPUs,
 * nor explain a failure. Those take most of the time, which counts when hundreds of nodes are asked.
 */
export function fitContainersQuickly<C extends PlacementRequest>(
  containers: readonly C[],
  rooms: readonly Room[],
  strategy: Strategy,
  budget: SearchBudget,
): (C & { grants: Grant[] })[] | undefined {
  if (isPastBudget(containers, budget)) return undefined;
  const healthy = rooms.filter(isHealthy);
  // For a lone container, any GPUs that have room will do.
  return (
    search(containers, healthy, strategy, budget, firstWholeGpus) ??
    (containers.length > 1 ? searchBest(containers, healthy, strategy, budget) : undefined)
  );
}

export function describeRequests(containers: readonly PlacementRequest[]): string {
  const named = containers.slice(0, NAMED_CONTAINERS).map(describeRequest);
  if (containers.length > named.length) named.push(`${containers.length - named.length} more`);
  return `${named.join(' and ')}${containers.length > 1 ? ' together' : ''}`;
}

function isPastBudget(containers: readonly PlacementRequest[], budget: SearchBudget): boolean {
  return budget.isSpent && containers.length > FEW_CONTAINERS;
}

export function roomsLeft(gpus: readonly PlaceableGpu[], pods: readonly PodGrants[]): Room[] {
  return gpus.map((gpu) => {
    const { core, memoryBytes } = gpuLoad(pods, gpu.uuid);
    const left = gpu.memoryBytes - (gpu.occupiedBytes ?? 0) - memoryBytes;
    return { gpu, free: { core: CORE_PER_GPU - core, memoryBytes: left } };
  });
}

/** An empty GPU as it could be. One that reports no size could have any. */
function unrestricted({ gpu, free }: Room): Room {
  const memoryBytes = gpu.memoryBytes || Number.MAX_SAFE_INTEGER;
  return { gpu: { ...gpu, memoryBytes, restriction: undefined }, free: { ...free, memoryBytes } };
}

function isHealthy({ gpu }: Room): boolean {
  return gpu.fault === undefined;
}

/** Spreading is a preference. It gives way where only a tight fit has room for all of a pod's containers. */
function searchBest<C extends PlacementRequest>(
  containers: readonly C[],
  rooms: readonly Room[],
  strategy: Strategy,
  budget: SearchBudget,
): (C & { grants: Grant[] })[] | undefined {
  return (
    search(containers, rooms, strategy, budget) ??
    (strategy === 'spread' ? search(containers, rooms, 'pack', budget) : undefined)
  );
}

/** Out of steps, it goes on to give each container its first choice, and goes back on none. */
function search<C extends PlacementRequest>(
  containers: readonly C[],
  rooms: readonly Room[],
  strategy: Strategy,
  budget: SearchBudget,
  chooseWholeGpus = rankWholeGpus,
): (C & { grants: Grant[] })[] | undefined {
  const pod = containers.map((container): C & { grants: Grant[] } => ({ ...container, grants: [] }));
  // Those with the least choice go first. Then the largest: they are the hardest to fit, and smaller ones can
  // reuse an init container's room.
  const order = ({ allowed, request }: PlacementRequest): number[] => [
    allowed?.length ?? rooms.length,
    -coreOf(request),
    -request.memoryBytes,
  ];
  const queue = pod.toSorted((a, b) => compareCosts(order(a), order(b)));
  const own = new SearchBudget(MAX_STEPS);
  const isOutOfSteps = (): boolean => own.isSpent || budget.isSpent;
  function spend(steps: number): void {
    own.spend(steps);
    budget.spend(steps);
  }

  function fit(position: number): boolean {
    const container = queue[position];
    if (!container) return true;
    const options = optionsOf(container, pod, rooms);
    spend(rooms.length * pod.length);
    const { request } = container;
    const choices =
      request.kind === 'share'
        ? rankShares(options, strategy)
        : (isOutOfSteps() ? firstWholeGpus : chooseWholeGpus)(options, request.count, spend);
    for (const choice of choices) {
      container.grants = choice.map(({ grant }) => grant);
      if (fit(position + 1)) return true;
      if (isOutOfSteps()) break;
    }
    container.grants = [];
    return false;
  }
  return fit(0) ? pod : undefined;
}

function mayUse({ allowed }: PlacementRequest, { uuid }: GpuCapacity): boolean {
  return allowed?.includes(uuid) ?? true;
}

/** The GPUs that have room for one container beside the rest of its pod. */
function optionsOf(
  container: PlacementRequest & ContainerGrants,
  pod: PodGrants,
  rooms: readonly Room[],
): Option[] {
  const { request } = container;
  return rooms
    .filter(({ gpu }) => mayUse(container, gpu) && admits(gpu, request.kind))
    .filter(({ gpu }) => request.kind === 'share' || gpu.memoryBytes * request.count >= request.memoryBytes)
    .map(({ gpu, free }) => {
      const grant: Grant =
        request.kind === 'share'
          ? { uuid: gpu.uuid, core: request.core, memoryBytes: request.memoryBytes }
          : { uuid: gpu.uuid, core: CORE_PER_GPU, memoryBytes: gpu.memoryBytes };
      const before = podLoad(pod, gpu.uuid);
      const after = podLoad(
        pod.map((other) => (other === container ? { ...other, grants: [grant] } : other)),
        gpu.uuid,
      );
      const left = { core: free.core - after.core, memoryBytes: free.memoryBytes - after.memoryBytes };
      return { gpu, grant, addedCore: after.core - before.core, left };
    })
    .filter(({ left }) => left.core >= 0 && left.memoryBytes >= 0);
}

/** Room that the pod has already comes first. Then the tightest fit, which keeps whole GPUs free, or the widest. */
function rankShares(options: readonly Option[], strategy: Strategy): Option[][] {
  const sign = strategy === 'pack' ? 1 : -1;
  const cost = ({ addedCore, left }: Option): number[] => [
    addedCore,
    sign * left.core,
    sign * left.memoryBytes,
  ];
  return options.toSorted((a, b) => compareCosts(cost(a), cost(b))).map((option) => [option]);
}

/** Room that the pod has already comes first. Then the best connected, those that take no shares, and the smallest. */
function rankWholeGpus(
  options: readonly Option[],
  count: number,
  spend: (steps: number) => void,
): Option[][] {
  const free = options.map(({ gpu }) => gpu);
  return cheapestSets(options, count, (set) => {
    spend(set.length * free.length);
    const gpus = set.map(({ gpu }) => gpu);
    return [
      set.reduce((sum, { addedCore }) => sum + addedCore, 0),
      ...connectionCost(gpus, free),
      gpus.filter((gpu) => admits(gpu, 'share')).length,
      gpus.reduce((sum, { memoryBytes }) => sum + memoryBytes, 0),
    ];
  });
}

/** Room that the pod has already comes first. */
function firstWholeGpus(options: readonly Option[], count: number): Option[][] {
  return options.length >= count
    ? [options.toSorted((a, b) => a.addedCore - b.addedCore).slice(0, count)]
    : [];
}

function coreOf(request: Request): number {
  return request.kind === 'share' ? request.core : request.count * CORE_PER_GPU;
}

function describeRequest({ name, request }: PlacementRequest): string {
  const memory = request.memoryBytes > 0 ? `, memory ${request.memoryBytes / MEMORY_UNIT_BYTES}` : '';
  return `container "${name}" (core ${coreOf(request)}${memory})`;
}

function describeRooms(rooms: readonly Room[]): string {
  return rooms.map((room) => describeRoom(room)).join(', ') || 'nothing';
}

function describeRoom({ gpu, free }: Room, problem?: string): string {
  const occupied = gpu.occupiedBytes
    ? `; ${Math.ceil(gpu.occupiedBytes / 2 ** 20)} MiB in use outside any share`
    : '';
  const state =
    problem ?? `core ${free.core}, memory ${memoryUnits(Math.max(0, free.memoryBytes))}${occupied}`;
  return `${shortUuid(gpu.uuid)} (${state})`;
}
