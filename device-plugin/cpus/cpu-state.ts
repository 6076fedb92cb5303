import { CpuSet } from '../../shared/cgroup/cpuset.js';

/** One container's exclusive CPUs. An init container may have the same ones as a later container of its pod. */
export interface Pin {
  /** kubelet's UID for the pod. */
  readonly podUid: string;
  readonly container: string;
  readonly cpus: CpuSet;
  /** The NUMA nodes that its CPUs and memory come from. Empty if it was adopted from kubelet. */
  readonly numaNodes: CpuSet;
  readonly numaExclusive: boolean;
}

/** The container name of an adopted pin that is for all of a pod's containers that have none of their own. */
export const WHOLE_POD = '*';

/** Whether it came from kubelet's state. Such a pin lasts as long as its pod, and its memory is left alone. */
export function isAdopted({ numaNodes }: Pin): boolean {
  return numaNodes.isEmpty;
}

/**
 * The policy's name, the default set, and each container's CPUs by pod UID and container name. It is immutable:
 * a decision makes as many changes as it needs, and saves the result with one write.
 */
export class CpuState {
  constructor(
    readonly policy: string,
    readonly defaultCpus = CpuSet.EMPTY,
    readonly pins: readonly Pin[] = [],
  ) {}

  get pinnedCpus(): CpuSet {
    return CpuSet.union(this.pins.map(({ cpus }) => cpus));
  }

  get(podUid: string, container: string): Pin | undefined {
    return this.pins.find((pin) => pin.podUid === podUid && pin.container === container);
  }

  ofPod(podUid: string): Pin[] {
    return this.pins.filter((pin) => pin.podUid === podUid);
  }

  /** Its CPUs leave the default set, and those of a pin that it replaces return. */
  set(pin: Pin): CpuState {
    return this.withPins([...this.delete(pin.podUid, pin.container).pins, pin]);
  }

  /** One container's pin, or all of a pod's. Their CPUs return to the default set. */
  delete(podUid: string, container?: string): CpuState {
    return this.withPins(
      this.pins.filter((pin) => pin.podUid !== podUid || pin.container !== (container ?? pin.container)),
    );
  }

  clear(): CpuState {
    return this.withPins([]);
  }

  /** Replaces all pins. */
  withPins(pins: readonly Pin[]): CpuState {
    return new CpuState(this.policy, CpuSet.EMPTY, pins).withDefault(this.defaultCpus.with(this.pinnedCpus));
  }

  /** The default set becomes all of `cpus` that is not pinned. */
  withDefault(cpus: CpuSet): CpuState {
    return new CpuState(this.policy, cpus.without(this.pinnedCpus), this.pins);
  }

  /** Describes a CPU that is allocated twice, if there is one. */
  get conflict(): string | undefined {
    const byPod = new Map<string, CpuSet>();
    for (const { podUid, cpus } of this.pins) byPod.set(podUid, cpus.with(byPod.get(podUid) ?? cpus));
    let taken = this.defaultCpus;
    for (const [podUid, cpus] of byPod) {
      if (cpus.overlaps(taken)) {
        const [otherUid] = [...byPod].find(([uid, other]) => uid !== podUid && other.overlaps(cpus)) ?? [];
        const owner = otherUid === undefined ? 'the default set' : `pod ${otherUid}`;
        return `pod ${podUid} and ${owner} both have CPU ${String(cpus.within(byPod.get(otherUid ?? '') ?? taken))}`;
      }
      taken = taken.with(cpus);
    }
    return undefined;
  }
}
