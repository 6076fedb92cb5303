import type { DeviceList } from './device-list.js';

/** Far longer than kubelet takes from choosing IDs to recording them. */
export const DEPARTURE_MS = 10_000;

/**
 * Lists an ID as unhealthy for a while before it leaves the list. kubelet 1.34 looks up the IDs that it has chosen
 * again after Allocate, and crashes on one that has gone meanwhile.
 */
export class DepartingIds {
  readonly #onGone: () => void;
  #listed: readonly string[] = [];
  /** Each with the timer that ends its stay. */
  readonly #departing = new Map<string, NodeJS.Timeout>();

  constructor(onGone: () => void) {
    this.#onGone = onGone;
  }

  /** What to send to kubelet in place of `list`. */
  addTo(list: DeviceList): DeviceList {
    const ids = new Set(list.ids);
    const leaving = this.#listed.filter((id) => !ids.has(id));
    this.#listed = list.ids;
    for (const id of this.#departing.keys()) if (ids.has(id)) this.#departing.delete(id);
    if (leaving.length > 0) {
      const timer = setTimeout(() => {
        for (const id of leaving) if (this.#departing.get(id) === timer) this.#departing.delete(id);
        this.#onGone();
      }, DEPARTURE_MS).unref();
      for (const id of leaving) this.#departing.set(id, timer);
    }
    const departing = [...this.#departing.keys()];
    return { ids: [...list.ids, ...departing], unhealthy: new Set([...list.unhealthy, ...departing]) };
  }
}
