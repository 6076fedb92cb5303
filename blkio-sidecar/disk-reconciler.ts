import { existsSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import type { Cgroups } from '../shared/cgroup/index.js';
import { readCheckpoint } from '../shared/checkpoint/checkpoint-store.js';
import { CheckpointStore } from '../shared/checkpoint/index.js';
import { coalesce, type Logger, messageOf, pause, RationError } from '../shared/service/index.js';
import { CapacityChecks, parseDiskSample } from './disks/capacity-check.js';
import { CostControl } from './disks/cost-control.js';
import { type DiskPass, passOverDisks } from './disks/disk-pass.js';
import { type CheckedPass, reportDisks, reportRefusal, reportRequest } from './disks/disk-report.js';
import { DISK_STATE_FORMAT, type DiskState, diskStatePath, forThisBoot } from './disks/disk-state.js';
import type { ReservedDisk } from './disks/disk-status.js';
import { type PodRequests, withRequests } from './disks/requests.js';
import { type ResolvedPod, resolvePod } from './disks/resolved-pod.js';
import { type Condition, pending } from './model/condition.js';
import type { DiskCapacity, ReservationResult, Reservations, ReservingPod } from './model/reservation.js';
import { instancesIn } from './state-files.js';
import { DeviceStack } from './targets/device-stack.js';

interface DiskReconcilerDependencies {
  cgroups: Cgroups;
  sysRoot: string;
  stateDir: string;
  instance: string;
  /** From `--disk-capacity`. */
  capacity: DiskCapacity;
  log: Logger;
  /** Milliseconds on a clock that only goes forward. */
  now: () => number;
}

/** Another sidecar's pass takes the lock for a moment, or until a disk's queue has drained. */
const LOCK_WAIT_MS = 10_000;

/** A pod's latest requests, and their results once a pass has seen them. */
interface PodEntry {
  pod: ReservingPod;
  results?: ReservationResult[];
}

/** Holds the reservations of this sidecar's pods, on disks that it may share with other sidecars. */
export class DiskReconciler implements Reservations {
  readonly #deps: DiskReconcilerDependencies;
  readonly #pods = new Map<string, PodEntry>();
  readonly #listeners: ((uid: string) => void)[] = [];
  readonly #checks = new CapacityChecks();
  readonly #coalescedPass = coalesce(() => this.#passNow());
  #latestPass: Promise<void> | undefined;
  /** As last read or saved. */
  #state: DiskState = DISK_STATE_FORMAT.fresh();
  /** The owners that are gone, such as this sidecar under an earlier `--driver`. Their reservations become ours. */
  readonly #formerNames = new Set<string>();
  #last: CheckedPass | undefined;
  #problem: string | undefined;
  #repairs = 0;
  #isPollDue = false;

  private constructor(deps: DiskReconcilerDependencies) {
    this.#deps = deps;
  }

  /** Call it once the sidecar has taken over the state of earlier ones. It writes nothing. */
  static async open(deps: DiskReconcilerDependencies): Promise<DiskReconciler> {
    const reconciler = new DiskReconciler(deps);
    await reconciler.#load();
    return reconciler;
  }

  /** Why the last pass could not read or save the state. */
  get problem(): string | undefined {
    return this.#problem;
  }

  /** How many values something else had changed, so far. */
  get repairs(): number {
    return this.#repairs;
  }

  status(): ReservedDisk[] {
    const stack = new DeviceStack(this.#deps.sysRoot);
    return this.#last ? reportDisks(this.#last, (device) => stack.nameOf(device)) : [];
  }

  async reconcile(pod: ReservingPod): Promise<ReservationResult[]> {
    const known = this.#pods.get(pod.uid);
    if (known?.results && isDeepStrictEqual(known.pod, pod)) return known.results;
    if (pod.requests.length === 0 && !this.podUids().includes(pod.uid)) return [];
    const entry: PodEntry = { pod };
    this.#pods.set(pod.uid, entry);
    await this.#pass();
    return entry.results ?? [];
  }

  forget(uid: string): void {
    void this.reconcile({ uid, cgroup: '', requests: [], unresolved: [] });
  }

  podUids(): string[] {
    return [...new Set([...this.#pods.keys(), ...this.#savedUids()])];
  }

  onChange(listener: (uid: string) => void): void {
    this.#listeners.push(listener);
  }

  /**
   * Follows cgroups as they come and go, and repairs drift. It does nothing on a node without reservations. Only a poll
   * puts a disk back: turning io.cost on or off stalls the disk, and a tenant must not decide how often.
   */
  async poll(): Promise<void> {
    if (this.#pods.size + this.#state.disks.length === 0 && this.#problem === undefined) return;
    this.#isPollDue = true;
    await this.#pass();
  }

  /** Polls until `signal` aborts, and leaves every reservation in place. */
  async run(intervalMs: number, signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.poll();
      await pause(intervalMs, signal);
    }
  }

  /** Resolves once the passes that were asked for so far have ended. */
  async idle(): Promise<void> {
    await this.#latestPass;
  }

  #pass(): Promise<void> {
    return (this.#latestPass = this.#coalescedPass());
  }

  #savedUids(): string[] {
    return this.#state.reservations
      .filter(({ owner }) => owner === this.#deps.instance || this.#formerNames.has(owner))
      .map(({ uid }) => uid);
  }

  async #load(): Promise<void> {
    const { stateDir } = this.#deps;
    try {
      this.#state = await readCheckpoint(diskStatePath(stateDir), DISK_STATE_FORMAT);
      const present = await instancesIn(stateDir);
      for (const { owner } of this.#state.reservations)
        if (!present.some(({ instance }) => instance === owner)) this.#formerNames.add(owner);
    } catch (error) {
      this.#setProblem(messageOf(error));
    }
  }

  async #passNow(): Promise<void> {
    const entries = [...this.#pods.values()];
    const refuseAll = (condition: Condition): void => {
      for (const entry of entries)
        this.#report(
          entry,
          entry.pod.requests.map((request) => reportRefusal({ request, condition })),
        );
    };
    try {
      const control = await CostControl.of(this.#deps.cgroups);
      if (control instanceof CostControl) await this.#passWith(control, entries);
      else {
        refuseAll(control);
        this.#state = DISK_STATE_FORMAT.fresh();
        this.#setProblem(undefined);
      }
    } catch (error) {
      this.#setProblem(messageOf(error));
      refuseAll(pending('NodeUnreadable', messageOf(error)));
    }
    for (const entry of entries) {
      const { uid, requests } = entry.pod;
      if (requests.length === 0 && this.#pods.get(uid) === entry && !this.#savedUids().includes(uid))
        this.#pods.delete(uid);
    }
  }

  async #passWith(control: CostControl, entries: readonly PodEntry[]): Promise<void> {
    const { sysRoot, capacity, now } = this.#deps;
    const stack = new DeviceStack(sysRoot);
    const resolved = new Map<PodEntry, ResolvedPod>();
    for (const entry of entries)
      resolved.set(entry, await resolvePod(entry.pod, { root: control.root, stack, capacity }));
    const written = await this.#apply(control, [...resolved.values()]);
    const delivered = this.#checks.update(written.disks, (device) =>
      parseDiskSample(stack.attributeOf(device, 'stat') ?? '', now()),
    );
    const pass = { ...written, delivered };
    this.#logChanges(pass);
    [this.#last, this.#state] = [pass, pass.state];
    this.#setProblem(pass.unsaved);
    if (pass.unsaved === undefined) this.#formerNames.clear();
    for (const [entry, { requests, refused }] of resolved)
      this.#report(entry, [
        ...requests.map((each) => reportRequest(pass, each)),
        ...refused.map(reportRefusal),
      ]);
  }

  async #apply(control: CostControl, pods: readonly PodRequests[]): Promise<DiskPass> {
    const { stateDir, instance, cgroups } = this.#deps;
    const path = diskStatePath(stateDir);
    const signal = AbortSignal.timeout(LOCK_WAIT_MS);
    const store = await CheckpointStore.open(path, DISK_STATE_FORMAT, { signal }).catch((error: unknown) => {
      throw signal.aborted ? new RationError('locked', `another sidecar does not let go of ${path}`) : error;
    });
    const restores = this.#isPollDue;
    this.#isPollDue = false;
    try {
      // A file that was deleted is written again from memory.
      const saved = await forThisBoot(existsSync(path) ? store.value : this.#state, cgroups.procRoot);
      const own = saved.reservations.map((each) =>
        this.#formerNames.has(each.owner) ? { ...each, owner: instance } : each,
      );
      return await passOverDisks(control, store, {
        saved,
        wanted: withRequests(own, instance, pods),
        restores,
      });
    } finally {
      await store.close();
    }
  }

  #report(entry: PodEntry, results: ReservationResult[]): void {
    const hasChanged = entry.results !== undefined && !isDeepStrictEqual(entry.results, results);
    entry.results = results;
    if (hasChanged) for (const listener of this.#listeners) listener(entry.pod.uid);
  }

  /** A write is a repair if the last pass read back that very value. */
  #logChanges({ applied, failures, state, delivered }: CheckedPass): void {
    const { log } = this.#deps;
    const last = this.#last;
    for (const [device, { values, written }] of applied) {
      const before = last?.applied.get(device)?.values;
      if (!before) log.info({ device }, 'io.cost holds the reservations of a disk');
      const targets = written.filter((target) => before?.get(target) === values.get(target));
      if (targets.length > 0)
        log.warn({ device, targets }, 'put back io.cost settings that had been changed');
      this.#repairs += targets.length;
    }
    for (const [device, reason] of failures)
      if (last?.failures.get(device) !== reason) log.warn({ device, reason }, 'cannot write io.cost');
    for (const device of delivered.keys())
      if (!last?.delivered.has(device)) log.warn({ device }, "a disk's stated capacity is too high");
    for (const { device } of this.#state.disks)
      if (!state.disks.some((disk) => disk.device === device))
        log.info({ device }, 'gave up io.cost on a disk');
  }

  #setProblem(problem: string | undefined): void {
    if (problem !== undefined && problem !== this.#problem)
      this.#deps.log.warn({ reason: problem }, 'cannot keep the state of the reservations');
    this.#problem = problem;
  }
}
