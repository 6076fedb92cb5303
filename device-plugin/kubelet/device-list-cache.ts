import { EventEmitter } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { RESOURCE_KINDS, type ResourceKind } from '../../shared/gpu/resources.js';
import { coalesce } from '../../shared/service/index.js';
import type { CdiSupport } from '../cdi/cdi-support.js';
import type { Devices } from '../devices/devices.js';
import { allocationOf } from '../model/allocation.js';
import type { PodStatuses } from '../model/pod-status.js';
import { DepartingIds } from './departing-ids.js';
import {
  type Assignment,
  deviceIds,
  type DeviceList,
  deviceListOf,
  EMPTY_LIST,
  isUsable,
  type ListedGpu,
} from './device-list.js';
import type { Admissions, KubeletCheckpoint } from './kubelet-checkpoint.js';
import { SpareIds } from './spare-ids.js';

type Gpus = readonly ListedGpu[];

export interface DeviceListDependencies {
  devices: Pick<Devices, 'snapshot'>;
  cdi: Pick<CdiSupport, 'problem'>;
  checkpoint: KubeletCheckpoint;
  statuses: Pick<PodStatuses, 'get' | 'hasEnded'>;
}

/** Keeps both resources' device lists in memory, so that a new kubelet is answered at once. */
export class DeviceListCache extends EventEmitter<{ change: [kind: ResourceKind] }> {
  readonly #dependencies: DeviceListDependencies;
  readonly #lists = { core: EMPTY_LIST, memory: EMPTY_LIST };
  /** For a resource whose list is only its counters, all healthy: those, and the GPUs that they were counted from. */
  readonly #allHealthy = new Map<ResourceKind, { gpus: Gpus; ids: ReadonlySet<string> }>();
  #admitted: Admissions | undefined;
  readonly #departing = {
    core: new DepartingIds(() => this.#refreshAll()),
    memory: new DepartingIds(() => this.#refreshAll()),
  };
  readonly #spare = {
    core: new SpareIds(() => void this.refresh()),
    memory: new SpareIds(() => void this.refresh()),
  };

  /** Waits for neither NVML nor the API server, and never rejects. */
  readonly refresh = coalesce(async () => {
    const { devices, checkpoint } = this.#dependencies;
    // The reconciler reports a checkpoint that cannot be read.
    this.#admitted = await checkpoint.read().then(
      (admitted) => admitted ?? this.#admitted ?? new Map(),
      () => this.#admitted,
    );
    // kubelet restarts no container of a plugin that has not registered, so that cannot wait for a driver.
    const { gpus, remembered, driverMissing } = devices.snapshot;
    if (!gpus && remembered.length === 0 && !driverMissing) return;
    // While the driver is first tried every ID stays healthy: kubelet would fail a pod that is on its way here.
    const closed = this.#dependencies.cdi.problem !== undefined || driverMissing;
    for (const kind of RESOURCE_KINDS) this.#update(kind, gpus ?? remembered, closed);
  });

  constructor(dependencies: DeviceListDependencies) {
    super();
    this.#dependencies = dependencies;
  }

  of(kind: ResourceKind): DeviceList {
    return this.#lists[kind];
  }

  #refreshAll(): void {
    this.#allHealthy.clear();
    void this.refresh();
  }

  #update(kind: ResourceKind, gpus: Gpus, closed: boolean): void {
    const spare = this.#spare[kind].count(this.#unusableIds(kind));
    // This runs at each admission, and on a healthy node nothing changes.
    const last = this.#allHealthy.get(kind);
    if (!closed && spare === 0 && last?.gpus === gpus && this.#admitsOnly(kind, last.ids)) return;

    const previous = this.#lists[kind];
    const list = deviceListOf(kind, gpus, this.#assignments(kind), { closed, previous, spare });
    if (!closed && gpus.every(isUsable) && list.ids.length === deviceIds(kind, gpus).length)
      this.#allHealthy.set(kind, { gpus, ids: new Set(list.ids) });
    else this.#allHealthy.delete(kind);
    // Until the checkpoint has been read, any ID may be a healthy pod's.
    this.#lists[kind] = this.#departing[kind].addTo(
      this.#admitted ? list : { ids: list.ids, unhealthy: new Set() },
    );
    if (!isDeepStrictEqual(previous, this.#lists[kind])) this.emit('change', kind);
  }

  /** How many IDs are held by pods that no waiting can help. */
  #unusableIds(kind: ResourceKind): number {
    const { statuses } = this.#dependencies;
    const refused = [...(this.#admitted?.values() ?? [])].filter(({ uid }) => {
      const status = statuses.get(uid);
      return status?.allocations.length === 0 && ['invalid', 'unsupported'].includes(status.condition.state);
    });
    return new Set(refused.flatMap(({ containers }) => containers.flatMap(({ ids }) => ids[kind]))).size;
  }

  #admitsOnly(kind: ResourceKind, listed: ReadonlySet<string>): boolean {
    return [...(this.#admitted?.values() ?? [])].every(({ containers }) =>
      containers.every(({ ids }) => ids[kind].every((id) => listed.has(id))),
    );
  }

  #assignments(kind: ResourceKind): Assignment[] {
    const { statuses } = this.#dependencies;
    return [...(this.#admitted?.values() ?? [])]
      .filter(({ uid }) => !statuses.hasEnded(uid))
      .flatMap(({ uid, containers }) =>
        containers.map(({ name, ids }) => ({
          ids: ids[kind],
          gpus: allocationOf(statuses.get(uid), name)?.grants.map(({ uuid }) => uuid) ?? [],
        })),
      );
  }
}
