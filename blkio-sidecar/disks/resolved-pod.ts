import { join, relative } from 'node:path';
import type { Condition } from '../model/condition.js';
import type { DiskCapacity, ReservationRequest, ReservingPod } from '../model/reservation.js';
import type { DeviceStack } from '../targets/device-stack.js';
import { toRate, toRates } from './cost-model.js';
import { physicalDisks } from './physical-disks.js';
import type { PodRequests } from './requests.js';

export interface ResolvedPod extends PodRequests {
  /** The requests that have no disks. */
  refused: { request: ReservationRequest; condition: Condition }[];
}

interface NodeFacts {
  /** Of the cgroup tree. */
  root: string;
  stack: DeviceStack;
  /** From `--disk-capacity`. */
  capacity: DiskCapacity;
}

/** Follows a pod's requests to their disks. LVM may move a volume to another disk at any time. */
export async function resolvePod(pod: ReservingPod, node: NodeFacts): Promise<ResolvedPod> {
  const { uid } = pod;
  const cgroup = join('/', relative(node.root, pod.cgroup));
  const requests: ResolvedPod['requests'] = [];
  const refused: ResolvedPod['refused'] = [];
  for (const request of pod.requests) {
    const { volume, key, value, devices, capacity } = request;
    const disks = await physicalDisks(node.stack, devices);
    const capacities = { classCapacity: toRates(capacity), flagCapacity: toRates(node.capacity) };
    if (Array.isArray(disks))
      requests.push({ uid, cgroup, volume, key, disks, wanted: toRate(value), ...capacities });
    else refused.push({ request, condition: disks });
  }
  const missing = refused.filter(({ condition }) => condition.state === 'pending');
  return {
    uid,
    requests,
    refused,
    unresolved: [...pod.unresolved, ...missing.map(({ request }) => request.volume)],
  };
}
