import { CpuSet } from '../../shared/cgroup/cpuset.js';
import type { Role } from '../../shared/gpu/grant.js';
import type { Pod } from '../../shared/kube/index.js';
import { countOf, parseQuantity } from '../../shared/kube/quantity.js';
import { ownerOf, type PodAllocations } from '../model/allocation.js';
import { parseCpuValues } from './annotations.js';
import type { Pin } from './cpu-state.js';

export interface ContainerCpuRequest {
  readonly name: string;
  readonly role: Role;
  /** How many exclusive CPUs it should have: the annotation's count, or its `resources.requests.cpu` if that is less. */
  readonly cpuCount: number;
  /** The NUMA nodes of its GPUs. Empty if sysfs names none. Undefined while the driver does not list one of its GPUs. */
  readonly gpuNodes: CpuSet | undefined;
}

/** The exclusive CPUs that a pod requests. Only a pod that has its GPUs has a request. */
export interface CpuRequest {
  /** kubelet's UID for the pod. */
  readonly uid: string;
  /** As annotated, for each container. */
  readonly count: number;
  readonly numaExclusive: boolean;
  /** The containers with a GPU, in the order in which they start. */
  readonly containers: readonly ContainerCpuRequest[];
}

/** An annotation that cannot be read keeps the value that the pod's `pins` have. */
export function cpuRequestOf(
  pod: Pod,
  allocated: Pick<PodAllocations, 'uid' | 'allocations'>,
  gpus: readonly { readonly uuid: string; readonly numaNode?: number | undefined }[],
  pins: readonly Pin[],
): CpuRequest {
  const {
    count = Math.max(0, ...pins.map(({ cpus }) => cpus.size)),
    numaExclusive = pins.some((pin) => pin.numaExclusive),
  } = parseCpuValues(pod.metadata.annotations);
  const wholeCpusRequested = wholeCpusByContainer(pod);
  const containers = allocated.allocations.map((allocation) => {
    const { grants } = allocation;
    const { container: name, role } = ownerOf(allocation);
    const own = gpus.filter((gpu) => grants.some(({ uuid }) => uuid === gpu.uuid));
    const gpuNodes =
      own.length === grants.length ? CpuSet.of(own.flatMap(({ numaNode }) => numaNode ?? [])) : undefined;
    return { name, role, gpuNodes, cpuCount: Math.min(count, wholeCpusRequested(name)) };
  });
  return { uid: allocated.uid, count, numaExclusive, containers };
}

/** A resize shows in the spec at once, even one that the node has no room for. The status has what kubelet granted. */
function wholeCpusByContainer({ spec, status }: Pod): (container: string) => number {
  const specs = new Map([...spec.initContainers, ...spec.containers].map((each) => [each.name, each]));
  const statuses = new Map(
    [...status.initContainerStatuses, ...status.containerStatuses].map((each) => [each.name, each]),
  );
  return (container) => {
    const requested = specs.get(container)?.resources.requests;
    const granted = statuses.get(container)?.allocatedResources;
    return Math.min(wholeCpusOf(requested?.cpu), wholeCpusOf((granted ?? requested)?.cpu));
  };
}

function wholeCpusOf(quantity = '0'): number {
  return countOf(parseQuantity(quantity) ?? 0n);
}
