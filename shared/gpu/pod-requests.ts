import { countOf, parseQuantity } from '../kube/quantity.js';
import type { Role } from './grant.js';
import { withRoles } from './pod-containers.js';
import type { ResourceNames } from './resources.js';

/** The most that a node places of one pod. Kubernetes sets no limit, and the work grows with the square. */
export const MAX_GPU_CONTAINERS = 64;

/** The amounts in one container's limits, before any rule is applied. */
export interface ContainerRequest {
  readonly container: string;
  readonly role: Role;
  /** Its place in `spec.containers`, or -1. */
  readonly appIndex: number;
  readonly core: number;
  /** In units. */
  readonly memory: number;
}

interface ContainerSpec {
  readonly name: string;
  readonly restartPolicy?: string | undefined;
  readonly resources?:
    { readonly limits?: Readonly<Record<string, string | number>> | undefined } | undefined;
}

/** The containers that request either resource, in the order in which they start. */
export function gpuRequestsOf(
  spec: { readonly initContainers: readonly ContainerSpec[]; readonly containers: readonly ContainerSpec[] },
  names: ResourceNames,
): ContainerRequest[] {
  return withRoles(spec).flatMap(({ container, role }, position) => {
    const amount = (name: string): number => {
      const limit = container.resources?.limits?.[name];
      return limit === undefined ? 0 : countOf(parseQuantity(String(limit)) ?? 0n);
    };
    const [core, memory] = [amount(names.core), amount(names.memory)];
    const appIndex = role === 'app' ? position - spec.initContainers.length : -1;
    return core > 0 || memory > 0 ? { container: container.name, role, appIndex, core, memory } : [];
  });
}
