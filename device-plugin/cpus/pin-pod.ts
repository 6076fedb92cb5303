import { CpuSet } from '../../shared/cgroup/cpuset.js';
import { type CpuCondition, cpuCondition } from './condition.js';
import type { CpuRequest, ContainerCpuRequest } from './cpu-request.js';
import { type CpuState, isAdopted, type Pin } from './cpu-state.js';
import { type Machine, nodesOf } from './machine.js';
import { takeCpus } from './take.js';

export interface CpuPool {
  readonly machine: Machine;
  /** These are never pinned. */
  readonly reserved: CpuSet;
}

/** Init containers take turns on the same CPUs, so the node's CPUs do not bound a pod's pins. */
export const MAX_PINNED_CONTAINERS = 64;

/** Pins all of a pod's containers or none, so that two pods cannot each take half and deadlock. */
export function pinPod(pool: CpuPool, before: CpuState, request: CpuRequest): CpuState | CpuCondition {
  const containers = request.containers.filter(({ cpuCount }) => cpuCount > 0);
  if (containers.length > MAX_PINNED_CONTAINERS) {
    const message = `${containers.length} containers ask for CPUs, and a pod may have ${MAX_PINNED_CONTAINERS} that do`;
    return cpuCondition('TooManyContainers', message);
  }
  const outcome = pinContainers(pool, before, { ...request, containers });
  if (!('reason' in outcome) || outcome.reason === 'WaitingForGpu') return outcome;
  const alone = pinContainers(pool, before.withPins(before.ofPod(request.uid)), { ...request, containers });
  if ('reason' in alone && alone.reason === 'TooFewCpus')
    return cpuCondition('ExceedsNode', `${alone.message}, even with no other pod; ask for fewer`);
  const fix = outcome.reason === 'TooFewCpus' ? 'ask for fewer' : 'send the pod to another GPU or node';
  return cpuCondition(outcome.reason, `${outcome.message}; wait, or ${fix}`);
}

function pinContainers(pool: CpuPool, before: CpuState, request: CpuRequest): CpuState | CpuCondition {
  let state = before;
  for (const container of request.containers) {
    if (!needsPinning(request, container, state.get(request.uid, container.name))) continue;
    const pin = pinContainer(pool, state, request, container);
    if ('reason' in pin) return pin;
    state = state.set(pin);
  }
  return state;
}

function needsPinning(
  { numaExclusive }: CpuRequest,
  { cpuCount }: ContainerCpuRequest,
  pin: Pin | undefined,
): boolean {
  if (!pin) return cpuCount > 0;
  return !isAdopted(pin) && (pin.cpus.size < cpuCount || pin.numaExclusive !== numaExclusive);
}

function pinContainer(
  pool: CpuPool,
  state: CpuState,
  request: CpuRequest,
  container: ContainerCpuRequest,
): Pin | CpuCondition {
  const { machine, reserved } = pool;
  const { uid, numaExclusive } = request;
  const { name, cpuCount, gpuNodes } = container;
  if (!gpuNodes)
    return cpuCondition('WaitingForGpu', `the driver does not list the GPU of container "${name}"`);

  const current = state.get(uid, name)?.cpus ?? CpuSet.EMPTY;
  const reusable = reusableBy(container, request, state);
  const free = CpuSet.union([state.defaultCpus.without(reserved), reusable, current]);
  const freeOn = (ids: CpuSet): CpuSet =>
    CpuSet.union(machine.nodes.filter(({ id }) => ids.has(id)).map(({ cpus }) => cpus)).within(free);
  const nodesOfPins = (pins: readonly Pin[]): CpuSet =>
    CpuSet.union(pins.map(({ cpus, numaNodes }) => numaNodes.with(nodesOf(machine, cpus))));

  const all = nodesOf(machine, machine.cpus);
  const near = gpuNodes.within(all);
  const required = near.with(nodesOf(machine, current));
  const closed = nodesOfPins(
    state.pins.filter((pin) => pin.podUid !== uid && (numaExclusive || pin.numaExclusive)),
  );
  if (required.overlaps(closed) || closed.contains(all)) {
    const node = `NUMA node ${String(required.isEmpty ? all : required.within(closed))}`;
    const why = numaExclusive
      ? `the pod is numa-exclusive, and another pod is pinned to ${node}`
      : `a numa-exclusive pod has ${node}`;
    return cpuCondition('NumaNodeTaken', why);
  }

  const numaNodes = near.isEmpty
    ? fewestNodes(
        { open: all.without(closed), required, own: nodesOfPins(state.ofPod(uid)) },
        cpuCount,
        freeOn,
      )
    : required;
  const available = freeOn(numaNodes);
  if (available.size < cpuCount) {
    const where = near.isEmpty ? 'the node' : `NUMA node ${String(numaNodes)}, where its GPU is,`;
    const message = `container "${name}" needs ${cpuCount} exclusive CPU${cpuCount === 1 ? '' : 's'}, and ${where} has ${available.size} for it`;
    return cpuCondition('TooFewCpus', message);
  }
  const cpus = takeCpus(
    machine,
    available,
    cpuCount,
    takeCpus(machine, available.within(reusable), cpuCount, current),
  );
  return { podUid: uid, container: name, cpus, numaNodes, numaExclusive };
}

/** The pod's own CPUs that nothing uses while `container` runs. A plain init container ends before the next starts. */
function reusableBy(
  container: ContainerCpuRequest,
  { uid, containers }: CpuRequest,
  state: CpuState,
): CpuSet {
  const position = containers.indexOf(container);
  const neverOverlaps = (pin: Pin): boolean => {
    const other = containers.findIndex(({ name }) => name === pin.container);
    return other !== -1 && containers[Math.min(position, other)]?.role === 'init';
  };
  const own = state.ofPod(uid);
  const cpusOf = (pins: readonly Pin[]): CpuSet => CpuSet.union(pins.map(({ cpus }) => cpus));
  return cpusOf(own).without(cpusOf(own.filter((pin) => !neverOverlaps(pin))));
}

/**
 * The NUMA nodes for a GPU whose own is unknown: one that the pod is on, else the tightest fit, else those with the most
 * free CPUs until they suffice. The `required` nodes are always included.
 */
function fewestNodes(
  { open, required, own }: { open: CpuSet; required: CpuSet; own: CpuSet },
  count: number,
  freeOn: (ids: CpuSet) => CpuSet,
): CpuSet {
  const singles = [...open].map((id) => CpuSet.of([id])).sort((a, b) => freeOn(a).size - freeOn(b).size);
  const fitting = singles.filter((node) => node.contains(required) && freeOn(node).size >= count);
  return (
    fitting.find((node) => own.contains(node)) ??
    fitting[0] ??
    singles.reduceRight((some, node) => (freeOn(some).size < count ? some.with(node) : some), required)
  );
}
