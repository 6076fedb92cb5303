interface Holder {
  readonly caller: string;
  bytes: number;
  readonly since: number;
  readonly drop: () => void;
}

/** One request's part of the memory. After `release`, or once it is dropped, it holds none. */
export interface MemoryHold {
  add(bytes: number): void;
  release(): void;
}

/**
 * Bounds what all requests and their replies hold together. No request waits for room, since a slow sender could
 * make it wait for ever. Instead, the caller that has held the most for the longest loses its heaviest request.
 */
export class RequestMemory {
  readonly #holders = new Set<Holder>();
  #free: number;

  constructor(bytes: number) {
    this.#free = bytes;
  }

  hold(caller: string, drop: () => void): MemoryHold {
    const holder = { caller, bytes: 0, since: performance.now(), drop };
    this.#holders.add(holder);
    return {
      add: (bytes) => {
        if (!this.#holders.has(holder)) return;
        holder.bytes += bytes;
        this.#free -= bytes;
        while (this.#free < 0) this.#dropOne();
      },
      release: () => this.#release(holder),
    };
  }

  #dropOne(): void {
    const now = performance.now();
    const weight = ({ bytes, since }: Holder): number => bytes * (now - since + 1);
    const totals = new Map<string, number>();
    for (const each of this.#holders) totals.set(each.caller, (totals.get(each.caller) ?? 0) + weight(each));
    const [caller] = [...totals].reduce((a, b) => (b[1] > a[1] ? b : a));
    const heaviest = [...this.#holders]
      .filter((each) => each.caller === caller)
      .reduce((a, b) => (weight(b) > weight(a) ? b : a));
    this.#release(heaviest);
    heaviest.drop();
  }

  #release(holder: Holder): void {
    if (this.#holders.delete(holder)) this.#free += holder.bytes;
  }
}
