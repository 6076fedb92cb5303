import {
  CORE_PER_GPU,
  type GpuCapacity,
  memoryUnits,
  type ResourceKind,
} from '../../shared/gpu/resources.js';
import { admits, type Restriction } from '../../shared/gpu/restriction.js';
import { isUnresponsive } from '../devices/gpu-health.js';

/** What ListAndWatch sends to kubelet for one resource. */
export interface DeviceList {
  readonly ids: readonly string[];
  readonly unhealthy: ReadonlySet<string>;
}

/** The device IDs of one container of a pod that has not ended. */
export interface Assignment {
  readonly ids: readonly string[];
  /** The UUIDs of its GPUs; none while it waits for room. */
  readonly gpus: readonly string[];
}

export interface ListedGpu extends GpuCapacity {
  readonly fault?: string | undefined;
  readonly restriction?: Restriction | undefined;
}

export const EMPTY_LIST: DeviceList = { ids: [], unhealthy: new Set() };

/** Whether a GPU takes any new pod. */
export function isUsable(gpu: ListedGpu): boolean {
  return gpu.fault === undefined && admits(gpu, 'whole');
}

/**
 * The IDs are counters that name no GPU, and must be the same in every run and release: after a reboot kubelet
 * fails each pod whose saved IDs are not listed again.
 */
export function deviceIds(kind: ResourceKind, gpus: readonly ListedGpu[], spare = 0): string[] {
  // Rounding down for each GPU keeps the node from listing a unit that is split between two.
  const length = gpus
    .filter(({ restriction }) => restriction !== 'LeftOut')
    .reduce((sum, gpu) => sum + (kind === 'core' ? CORE_PER_GPU : memoryUnits(gpu.memoryBytes)), spare);
  return Array.from({ length }, (_, index) => `${kind}-${index}`);
}

/** The scheduler counts these against the node, where they would take the room of the GPUs in service. */
function heldOutOfService(gpus: readonly ListedGpu[], assignments: readonly Assignment[]): number {
  const out = new Set(
    gpus.filter((gpu) => gpu.fault === undefined && !isUsable(gpu)).map(({ uuid }) => uuid),
  );
  // A container's whole GPUs have equal parts of its IDs.
  const held = assignments.flatMap(({ ids, gpus: own }) =>
    ids.slice(0, (ids.length * own.filter((uuid) => out.has(uuid)).length) / Math.max(1, own.length)),
  );
  return new Set(held).size;
}

/**
 * Leaves as many IDs healthy as the usable GPUs are worth. IDs name no GPU, so they are marked unhealthy by count:
 * first those of containers on failed GPUs, then free ones. Another pod's ID stays listed and healthy even when the
 * node has shrunk, because kubelet would fail that pod at its next restart. So do the IDs of containers on a GPU
 * that is only unresponsive: they may be running well. With `closed`, no GPU counts as usable.
 *
 * `spare` more are listed, in place of those that kubelet has given to pods that can never use them.
 */
export function deviceListOf(
  kind: ResourceKind,
  gpus: readonly ListedGpu[],
  assignments: readonly Assignment[],
  { closed = false, previous = EMPTY_LIST, spare = 0 } = {},
): DeviceList {
  const failed = new Set(
    gpus.filter(({ fault }) => fault !== undefined && !isUnresponsive(fault)).map(({ uuid }) => uuid),
  );
  const onFailedGpu = assignments.filter((each) => each.gpus.some((uuid) => failed.has(uuid)));
  const kept = new Set(assignments.filter((each) => !onFailedGpu.includes(each)).flatMap(({ ids }) => ids));

  const usable = closed ? [] : gpus.filter(isUsable);
  const added = usable.length > 0 ? spare + heldOutOfService(gpus, assignments) : 0;
  const worth = deviceIds(kind, usable, added).length;
  const counters = deviceIds(kind, gpus, Math.max(0, worth - deviceIds(kind, gpus).length));
  const all = new Set(counters);
  const ids = [...counters, ...[...kept].filter((id) => !all.has(id)).sort()];
  const excess = ids.length - worth;
  if (excess <= 0) return { ids, unhealthy: new Set() };

  // An ID that is unhealthy already stays so, since kubelet may be giving out any other free ID just now.
  const order = [
    ...onFailedGpu.flatMap(({ ids }) => ids).sort(),
    ...previous.unhealthy,
    ...counters.toReversed(),
  ];
  const candidates = new Set(order.filter((id) => all.has(id) && !kept.has(id)));
  return { ids, unhealthy: new Set([...candidates].slice(0, excess)) };
}
