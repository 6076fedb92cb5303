import { isDeepStrictEqual } from 'node:util';
import { deviceIds, RESOURCE_KINDS, type ResourceKind } from '../../shared/gpu/resources.js';
import { coalesce } from '../../shared/service/index.js';
import type { Driver } from '../devices/driver.js';
import type { GpuHealth } from '../devices/gpu-health.js';
import type { CdiSupport } from '../cdi/cdi-support.js';
import type { ShareBook } from '../allocations/status-cache.js';
import type { Admissions, KubeletCheckpoint } from './kubelet-checkpoint.js';
import { type Holder, isUsable, NO_OFFER, type Offer, type OfferedGpu, offerOf } from './device-list.js';

type Gpus = readonly OfferedGpu[];

export interface OfferSources {
  driver: Driver;
  health: GpuHealth;
  cdi: CdiSupport;
  checkpoint: KubeletCheckpoint;
  shares: ShareBook;
}

/** Keeps both resources' offers ready in memory, so that a new kubelet is answered at once. */
export class Offers {
  readonly #sources: OfferSources;
  readonly #offers = { core: NO_OFFER, memory: NO_OFFER };
  readonly #listeners: ((kind: ResourceKind) => void)[] = [];
  /** For a resource that offers its counters and nothing else: those, and the GPUs that they were counted from. */
  readonly #plain = new Map<ResourceKind, { gpus: Gpus; ids: ReadonlySet<string> }>();
  #admitted: Admissions | undefined;

  /** Waits for neither NVML nor the API server, and never rejects. */
  readonly refresh = coalesce(async () => {
    const { health, checkpoint } = this.#sources;
    // The binder reports a checkpoint that cannot be read.
    this.#admitted = await checkpoint.read().then(
      (admitted) => admitted ?? this.#admitted ?? new Map(),
      () => this.#admitted,
    );
    // kubelet restarts no container of a plugin that has not registered, so that cannot wait for a driver.
    const gpus = health.gpus ?? health.remembered;
    if (!health.gpus && gpus.length === 0 && !this.#sources.driver.missing) return;
    for (const kind of RESOURCE_KINDS) this.#update(kind, gpus);
  });

  constructor(sources: OfferSources) {
    this.#sources = sources;
    const refresh = (): void => void this.refresh();
    sources.driver.onChange(refresh);
    sources.health.onChange(refresh);
    sources.cdi.onChange(refresh);
    sources.shares.onUpdate(refresh);
  }

  of(kind: ResourceKind): Offer {
    return this.#offers[kind];
  }

  onChange(listener: (kind: ResourceKind) => void): void {
    this.#listeners.push(listener);
  }

  #update(kind: ResourceKind, gpus: Gpus): void {
    const holders = this.#holders(kind);
    // While the driver is first tried nothing is withdrawn: kubelet would fail a pod that is on its way here.
    const closed = this.#sources.cdi.problem !== undefined || this.#sources.driver.missing;
    // This runs at each admission, and on a sound node nothing comes of it.
    const plain = this.#plain.get(kind);
    if (!closed && plain?.gpus === gpus && holders.every(({ ids }) => ids.every((id) => plain.ids.has(id))))
      return;

    const previous = this.#offers[kind];
    const offer = offerOf(kind, gpus, holders, { closed, previous });
    const sound = !closed && gpus.every(isUsable);
    if (sound && offer.ids.length === deviceIds(kind, gpus).length)
      this.#plain.set(kind, { gpus, ids: new Set(offer.ids) });
    else this.#plain.delete(kind);
    // With no word of who holds what, any ID may be a healthy pod's.
    this.#offers[kind] = this.#admitted ? offer : { ids: offer.ids, withdrawn: new Set() };
    if (!isDeepStrictEqual(previous, this.#offers[kind]))
      for (const listener of this.#listeners) listener(kind);
  }

  #holders(kind: ResourceKind): Holder[] {
    const { shares } = this.#sources;
    return [...(this.#admitted?.values() ?? [])]
      .filter(({ uid }) => !shares.hasEnded(uid))
      .flatMap(({ uid, containers }) =>
        containers.map(({ name, ids }) => {
          const placed = shares.get(uid)?.containers.find((container) => container.name === name);
          return { ids: ids[kind], gpus: placed?.gpus.map(({ uuid }) => uuid) ?? [] };
        }),
      );
  }
}
