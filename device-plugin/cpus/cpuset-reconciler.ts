import { type Cgroup, type Cgroups, type CpuSet, readEffectiveCpuset } from '../../shared/cgroup/index.js';
import type { Changes, HookContainer, Hooks } from '../../shared/hooks/index.js';
import { backoffDelay, coalesce, messageOf } from '../../shared/service/index.js';

const RETRY = { initialMs: 100, maxMs: 30_000 };
/** About 3 s. An update takes a moment, and a container may just have exited, so the first failures are not reported. */
const FAILURES_TO_REPORT = 6;
/** kubelet starts a container as soon as it is created. One whose start was cut short stays `created` for good. */
const START_WITHIN_MS = 3000;

/** A container's cpuset. Without `mems`, its memory nodes are left alone. */
export interface ContainerCpuset {
  readonly cpus: CpuSet;
  readonly mems?: CpuSet | undefined;
}

/** A container whose cpuset has not been read back as desired. */
export interface DriftedContainer {
  readonly container: HookContainer;
  /** Its actual CPUs, if they are known. */
  readonly cpus: CpuSet | undefined;
  /** Undefined while an update may still take effect. */
  readonly problem: string | undefined;
}

interface ContainerState {
  cgroup?: Cgroup;
  /** The last update that was sent to the runtime, or the cpuset that was found to be right. */
  requested?: ContainerCpuset;
  /** As last read from cgroupfs. Before the start, what the container was created with. */
  actual?: ContainerCpuset | undefined;
  /** Until when it counts as about to start, if it was seen being created. */
  startsBy?: number;
  isInSync: boolean;
  /** Whether it must be read back again. */
  isStale: boolean;
  failures: number;
  retryAt: number;
  problem?: string | undefined;
}

interface CpusetReconcilerOptions {
  hooks: Pick<Hooks, 'containers' | 'pendingUpdateOf' | 'refresh'>;
  changes: Changes;
  cgroups: Cgroups;
  /** Undefined while no container may be changed. */
  desiredCpusetOf: (container: HookContainer) => ContainerCpuset | undefined;
  /** Called after each round of reading back. */
  onChecked: () => void;
  /** Called when something else has changed a cpuset that was in sync. */
  onDrift: (container: HookContainer) => void;
  /** Called when the runtime has kept failing to move a container, for the first such container of a pod. */
  onStuck: (container: HookContainer, problem: string) => void;
  signal: AbortSignal;
}

const matches = (actual: ContainerCpuset | undefined, desired: ContainerCpuset): boolean =>
  actual?.cpus.equals(desired.cpus) === true && (!desired.mems || actual.mems?.equals(desired.mems) === true);

/**
 * Has the runtime move containers to their CPUs, and reads the result from cgroupfs, since a runtime does not report
 * whether an update in an NRI reply failed. It writes no cgroup itself: the runtime's next update would undo that.
 */
export class CpusetReconciler {
  readonly #options: CpusetReconcilerOptions;
  readonly #entries = new Map<string, ContainerState>();
  #timer: NodeJS.Timeout | undefined;

  /** Reads back each cpuset that is not known to be in sync, and sends its update again. It never rejects. */
  readonly check = coalesce(() => this.#check());

  constructor(options: CpusetReconcilerOptions) {
    this.#options = options;
    options.signal.addEventListener('abort', () => clearTimeout(this.#timer));
  }

  get drifted(): DriftedContainer[] {
    return this.#options.hooks.containers().flatMap((container) => {
      const [entry, desired] = [this.#entries.get(container.id), this.#options.desiredCpusetOf(container)];
      const neverStarted = container.state === 'created' && performance.now() > (entry?.startsBy ?? 0);
      if (!desired || neverStarted || (entry?.isInSync && matches(entry.actual, desired))) return [];
      return { container, cpus: entry?.actual?.cpus, problem: entry?.problem };
    });
  }

  /** Call in a container's pre-create. */
  beforeCreating(container: HookContainer): void {
    const desired = this.#options.desiredCpusetOf(container);
    if (!desired) return;
    this.#update(container, desired);
    const startsBy = performance.now() + START_WITHIN_MS;
    Object.assign(this.#entryOf(container), { actual: desired, startsBy, isInSync: true, isStale: true });
  }

  /** Call when the desired cpusets may have changed. */
  updateAll(): void {
    for (const container of this.#options.hooks.containers()) {
      const [entry, desired] = [this.#entries.get(container.id), this.#options.desiredCpusetOf(container)];
      if (!desired || !entry?.requested || matches(entry.requested, desired)) continue;
      Object.assign(entry, { failures: 0, retryAt: 0 });
      this.#update(container, desired);
    }
    void this.check();
  }

  /** Reads containers back, in case something else has moved them. */
  recheck(containers: readonly HookContainer[]): void {
    for (const container of containers) this.#entryOf(container).isStale = true;
    void this.check();
  }

  async #check(): Promise<void> {
    const { hooks, onChecked, signal } = this.#options;
    clearTimeout(this.#timer);
    const outOfSync: ContainerState[] = [];
    for (const container of hooks.containers().filter(({ state }) => state === 'running')) {
      if (signal.aborted) return;
      const entry = this.#entryOf(container);
      if (!(await this.#verify(container, entry))) outOfSync.push(entry);
    }
    const live = new Set(hooks.containers().map(({ id }) => id));
    for (const id of this.#entries.keys()) if (!live.has(id)) this.#entries.delete(id);
    if (signal.aborted) return;
    onChecked();
    if (outOfSync.length === 0) return;
    // A container that cannot be moved may be one whose end has not been noticed.
    if (outOfSync.some(({ failures }) => failures > 1 && failures < FAILURES_TO_REPORT)) void hooks.refresh();
    const soonest = Math.min(...outOfSync.map(({ retryAt }) => retryAt)) - performance.now();
    this.#timer = setTimeout(() => void this.check(), Math.max(RETRY.initialMs / 2, soonest));
  }

  /** Reads one cpuset back, and sends its update again if it differs. Returns whether it is in sync. */
  async #verify(container: HookContainer, entry: ContainerState): Promise<boolean> {
    const { hooks, desiredCpusetOf, onDrift } = this.#options;
    const pendingUpdate = (): { problem: string | null } | undefined => hooks.pendingUpdateOf(container.id);
    const desired = desiredCpusetOf(container);
    if (!desired || (entry.isInSync && !entry.isStale && matches(entry.actual, desired))) return true;
    if (pendingUpdate()?.problem === null) return false;

    entry.isStale = false;
    const reading = await this.#read(container, entry, desired).catch(messageOf);
    if (!matches(desiredCpusetOf(container), desired)) return false;
    const actual = typeof reading === 'object' ? reading : undefined;
    entry.actual = actual;
    if (matches(actual, desired) && !pendingUpdate()) {
      Object.assign(entry, {
        requested: desired,
        isInSync: true,
        failures: 0,
        retryAt: 0,
        problem: undefined,
      });
      return true;
    }
    if (entry.isInSync && actual && matches(entry.requested, desired)) onDrift(container);
    entry.isInSync = false;
    // Each update is followed by a reading, so sending another at once would spin on one that has no effect.
    if (performance.now() < entry.retryAt) return false;
    entry.retryAt = performance.now() + backoffDelay(RETRY, ++entry.failures);
    if (entry.failures >= FAILURES_TO_REPORT) {
      const problem = pendingUpdate()?.problem ?? describe(reading, desired);
      // A cpuset that cannot be read, as in a virtual machine, is no failed write.
      if (entry.problem === undefined && (actual ?? pendingUpdate()?.problem)) this.#reportStuck(container, problem);
      entry.problem = problem;
    }
    if (!matches(entry.requested, desired) || (actual && !pendingUpdate())) this.#update(container, desired);
    return false;
  }

  #reportStuck(container: HookContainer, problem: string): void {
    const { hooks, onStuck } = this.#options;
    const isRepeat = hooks
      .containers()
      .some(({ id, pod }) => pod.uid === container.pod.uid && this.#entries.get(id)?.problem !== undefined);
    if (!isRepeat) onStuck(container, problem);
  }

  async #read(
    container: HookContainer,
    entry: ContainerState,
    { mems }: ContainerCpuset,
  ): Promise<ContainerCpuset> {
    const { cgroups } = this.#options;
    entry.cgroup ??= await cgroups.ofContainer({ ...container, podUid: container.pod.uid }, 'cpuset');
    const cpus = await readEffectiveCpuset(cgroups.fs, entry.cgroup, 'cpus');
    return { cpus, mems: mems && (await readEffectiveCpuset(cgroups.fs, entry.cgroup, 'mems')) };
  }

  #update(container: HookContainer, desired: ContainerCpuset): void {
    const { cpus, mems } = desired;
    const resources = { cpusetCpus: String(cpus), ...(mems && { cpusetMems: String(mems) }) };
    this.#options.changes.record(container.id, { resources });
    Object.assign(this.#entryOf(container), { requested: desired, isInSync: false });
  }

  #entryOf({ id }: HookContainer): ContainerState {
    const entry = this.#entries.get(id) ?? { isInSync: false, isStale: false, failures: 0, retryAt: 0 };
    this.#entries.set(id, entry);
    return entry;
  }
}

function describe(reading: ContainerCpuset | string, desired: ContainerCpuset): string {
  if (typeof reading === 'string') return `its cpuset cannot be read back: ${reading}`;
  const format = ({ cpus, mems }: ContainerCpuset): string =>
    `CPUs ${String(cpus)}${mems ? ` and memory nodes ${String(mems)}` : ''}`;
  return `it has ${format(reading)}, though the runtime was asked for ${format(desired)}`;
}
