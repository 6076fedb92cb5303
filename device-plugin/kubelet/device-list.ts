import { deviceIds, type GpuCapacity, type ResourceKind } from '../../shared/gpu/resources.js';
import { admits, type Restriction } from '../../shared/gpu/restriction.js';
import { isSilence } from '../devices/gpu-health.js';

/** What is listed to kubelet for one resource. */
export interface Offer {
  readonly ids: readonly string[];
  /** Those of `ids` that are listed as unhealthy. */
  readonly withdrawn: ReadonlySet<string>;
}

/** A container of a pod that has not ended. */
export interface Holder {
  readonly ids: readonly string[];
  /** The UUIDs of its GPUs; none while it waits for room. */
  readonly gpus: readonly string[];
}

export interface OfferedGpu extends GpuCapacity {
  readonly fault?: string | undefined;
  readonly restriction?: Restriction | undefined;
}

/** Whether a GPU takes any new pod. */
export function isUsable(gpu: OfferedGpu): boolean {
  return gpu.fault === undefined && admits(gpu, 'whole');
}

export const NO_OFFER: Offer = { ids: [], withdrawn: new Set() };

/**
 * Leaves as many IDs healthy as the usable GPUs are worth. IDs name no GPU, so they are withdrawn by count:
 * those of the faulty GPUs' tenants, then free ones. Another pod's ID is never withdrawn, nor dropped when the
 * node has shrunk, because kubelet fails a pod that holds one at its next restart. The tenants of a GPU that is
 * only silent are spared too: they may be running well.
 */
export function offerOf(
  kind: ResourceKind,
  gpus: readonly OfferedGpu[],
  holders: readonly Holder[],
  { closed = false, previous = NO_OFFER } = {},
): Offer {
  const faulty = new Set(
    gpus.filter(({ fault }) => fault !== undefined && !isSilence(fault)).map(({ uuid }) => uuid),
  );
  const stricken = holders.filter((holder) => holder.gpus.some((uuid) => faulty.has(uuid)));
  const spared = new Set(holders.filter((holder) => !stricken.includes(holder)).flatMap(({ ids }) => ids));

  const counters = deviceIds(kind, gpus);
  const all = new Set(counters);
  const ids = [...counters, ...[...spared].filter((id) => !all.has(id)).sort()];
  const usable = closed ? [] : gpus.filter(isUsable);
  const excess = ids.length - (usable.length === gpus.length ? counters : deviceIds(kind, usable)).length;
  if (excess === 0) return { ids, withdrawn: new Set() };

  // What is withdrawn already stays so, since kubelet may be giving out any other free ID just now.
  const order = [
    ...stricken.flatMap(({ ids }) => ids).sort(),
    ...previous.withdrawn,
    ...counters.toReversed(),
  ];
  const candidates = new Set(order.filter((id) => all.has(id) && !spared.has(id)));
  return { ids, withdrawn: new Set([...candidates].slice(0, excess)) };
}
