import * as z from 'zod';
import { withRoles } from '../../shared/gpu/pod-containers.js';
import { containerSchema } from '../../shared/kube/pod.js';
import { parseQuantity, type Quantity } from '../../shared/kube/quantity.js';

const containers = z.array(containerSchema).default([]);

/** Of a pod's spec or a template's. */
export const resourcesSpec = z.object({ containers, initContainers: containers });
export type ResourcesSpec = z.infer<typeof resourcesSpec>;

/** What the scheduler and a quota count: the most that the containers need at one time. A limit stands for an absent request. */
export function podAmount(
  spec: ResourcesSpec,
  resource: string,
  field: 'requests' | 'limits' = 'requests',
): Quantity {
  let lasting = 0n;
  let highest = 0n;
  for (const {
    container: { resources },
    role,
  } of withRoles(spec)) {
    const now =
      lasting + (parseQuantity(resources[field][resource] ?? resources.limits[resource] ?? '0') ?? 0n);
    if (now > highest) highest = now;
    if (role !== 'init') lasting = now;
  }
  return highest;
}
