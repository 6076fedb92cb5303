import { CpuSet } from '../../shared/cgroup/cpuset.js';
import type { Role } from '../../shared/gpu/grant.js';
import type { Pod } from '../../shared/kube/index.js';
import { countOf, parseQuantity } from '../../shared/kube/quantity.js';
import { ownerOf, type PodAllocations } from '../model/allocation.js';
import type { Pin } from './cpu-view.js';
import { wishOf } from './wish.js';

export interface Claimant {
  readonly name: string;
  readonly role: Role;
  /** How many exclusive CPUs it is due: what its pod asks for, or its request if that is less. */
  readonly due: number;
  /** Empty if the machine does not tell. Undefined while the driver does not list one of its GPUs. */
  readonly gpuNodes: CpuSet | undefined;
}

/** What a pod that has its GPUs asks of the CPU policy. */
export interface Claim {
  /** kubelet's. */
  readonly uid: string;
  readonly count: number;
  readonly numaExclusive: boolean;
  /** Those with a GPU, in the order in which they start. */
  readonly containers: readonly Claimant[];
}

/** `held` are the pod's pins, which stand in for an annotation that cannot be read. */
export function claimOf(
  pod: Pod,
  share: Pick<PodAllocations, 'uid' | 'allocations'>,
  gpus: readonly { readonly uuid: string; readonly numaNode?: number | undefined }[],
  held: readonly Pin[],
): Claim {
  const {
    count = Math.max(0, ...held.map(({ cpus }) => cpus.size)),
    numaExclusive = held.some((pin) => pin.numaExclusive),
  } = wishOf(pod.metadata.annotations);
  const containers = share.allocations.map((allocation) => {
    const { grants } = allocation;
    const { container: name, role } = ownerOf(allocation);
    const own = gpus.filter((gpu) => grants.some(({ uuid }) => uuid === gpu.uuid));
    const gpuNodes =
      own.length === grants.length ? CpuSet.of(own.flatMap(({ numaNode }) => numaNode ?? [])) : undefined;
    return { name, role, gpuNodes, due: Math.min(count, wholeCpusRequested(pod, name)) };
  });
  return { uid: share.uid, count, numaExclusive, containers };
}

/** A resize shows in the spec at once, even one that the node has no room for. The status has what kubelet granted. */
function wholeCpusRequested({ spec, status }: Pod, container: string): number {
  const isIt = ({ name }: { name: string }): boolean => name === container;
  const asked = [...spec.initContainers, ...spec.containers].find(isIt)?.resources.requests;
  const granted = [...status.initContainerStatuses, ...status.containerStatuses].find(
    isIt,
  )?.allocatedResources;
  return Math.min(wholeCpusOf(asked?.cpu), wholeCpusOf((granted ?? asked)?.cpu));
}

function wholeCpusOf(quantity = '0'): number {
  return countOf(parseQuantity(quantity) ?? 0n);
}
