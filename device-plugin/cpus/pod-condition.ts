import { CPU_KEYS } from '../../shared/annotation-keys.js';
import { CpuSet } from '../../shared/cgroup/cpuset.js';
import type { CpuAnnotations } from './annotations.js';
import { type CpuCondition, cpuCondition } from './condition.js';
import type { CpuRequest } from './cpu-request.js';
import { isAdopted, type Pin, WHOLE_POD } from './cpu-state.js';
import type { DriftedContainer } from './cpuset-reconciler.js';

/** What a pod's CPU condition is derived from. */
export interface PodObservation {
  readonly namespace: string;
  /** Undefined while the API server does not show the pod. */
  readonly annotations: CpuAnnotations | undefined;
  readonly requestsGpu: boolean;
  readonly pins: readonly Pin[];
  readonly request?: CpuRequest | undefined;
  /** Set while the policy does nothing for any pod. */
  readonly disabled?: CpuCondition | undefined;
  /** Why the allocator could not meet its request. */
  readonly unmet?: CpuCondition | undefined;
  readonly drifted?: readonly DriftedContainer[];
  /** Why the runtime has not listed the node's containers, so that drift cannot be seen. */
  readonly runtimeProblem?: string | undefined;
}

/** Undefined for a pod that neither requests CPUs nor has any. */
export function podCpuCondition(observed: PodObservation): CpuCondition | undefined {
  const { annotations, pins, request, disabled, unmet } = observed;
  const ignored = annotations?.ignored.join('; ');
  const isPinned = pins.length > 0;
  if (!isPinned && annotations?.count === 0 && !ignored) return undefined;
  if (disabled) return disabled;
  if (unmet) return unmet;
  if (isPinned) {
    const message = describePins(pins, request);
    const drift = driftCondition(pins, observed);
    if (drift) return drift;
    return ignored
      ? cpuCondition('InvalidAnnotation', `${ignored}; ${message}`)
      : cpuCondition('Pinned', message);
  }
  const shared = 'it runs on the shared CPUs';
  if (!annotations?.count) return cpuCondition('InvalidAnnotation', `${ignored ?? ''}; ${shared}`);
  if (!observed.requestsGpu)
    return cpuCondition(
      'NoGpu',
      `${CPU_KEYS.cpus} is for containers with a GPU, and the pod has none; ${shared}`,
    );
  if (!request) return cpuCondition('WaitingForGpu', 'its CPUs are chosen once it has its GPUs');
  if (request.containers.some(({ cpuCount }) => cpuCount > 0))
    return cpuCondition('Applying', 'its CPUs are being chosen');
  const message = `a container gets at most its CPU request, and none with a GPU requests a whole CPU; ${shared}`;
  return cpuCondition('NoCpuRequest', message);
}

/** The drifted containers that affect a pod's pins: its own, and others that are on its CPUs. */
export function driftAffecting(
  pins: readonly Pin[],
  drifted: readonly DriftedContainer[],
): DriftedContainer[] {
  const pinned = CpuSet.union(pins.map(({ cpus }) => cpus));
  return drifted.filter(({ container, cpus, problem }) => {
    const names = [container.name, WHOLE_POD];
    if (pins.some((pin) => pin.podUid === container.pod.uid && names.includes(pin.container))) return true;
    // One whose cpuset can never be read, as in a virtual machine, must not delay every pinned pod.
    return cpus?.overlaps(pinned) ?? problem === undefined;
  });
}

function driftCondition(
  pins: readonly Pin[],
  { namespace, drifted = [], runtimeProblem }: PodObservation,
): CpuCondition | undefined {
  if (runtimeProblem)
    return cpuCondition('Applying', `the node's containers are not known: ${runtimeProblem}`);
  const affecting = driftAffecting(pins, drifted);
  const stuck = affecting.find(({ problem }) => problem !== undefined);
  if (stuck) return cpuCondition('NotApplied', describeDrift(stuck, namespace));
  return affecting.length > 0 ? cpuCondition('Applying', 'containers are being moved') : undefined;
}

/** This goes into an Event in `namespace`. The runtime's words for the problem may name the container too. */
function describeDrift(
  { container: { name, pod }, problem = '' }: DriftedContainer,
  namespace: string,
): string {
  if (pod.namespace !== namespace)
    return "a container of another namespace is still on this pod's CPUs; `ration status` on the node says which, and why";
  return `container "${name}" of ${pod.namespace}/${pod.name} is not on its CPUs: ${problem}`;
}

function describePins(pins: readonly Pin[], request: CpuRequest | undefined): string {
  const pinned = pins.map((pin) => {
    const { container, cpus, numaNodes, numaExclusive } = pin;
    const has = `container "${container}" has CPU${cpus.size === 1 ? '' : 's'} ${String(cpus)}`;
    if (isAdopted(pin)) return `${has}, adopted from kubelet`;
    return `${has} on NUMA node ${String(numaNodes)}${numaExclusive ? ', which no other pinned pod shares' : ''}`;
  });
  const capped = (request?.containers ?? [])
    .filter(({ cpuCount }) => cpuCount < (request?.count ?? 0))
    .map(
      ({ name, cpuCount }) => `the CPU request of "${name}" allows ${cpuCount}, not ${request?.count ?? 0}`,
    );
  return [...pinned, ...capped].join('; ');
}
