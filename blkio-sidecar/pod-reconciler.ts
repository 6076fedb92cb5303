import type { EventRecorder } from '../shared/kube/index.js';
import type { PodEntry } from './checkpoint.js';
import type { IoControl, ObservedPod } from './controls/io-control.js';
import { lateWrites } from './controls/late-writes.js';
import type { ReservationControl } from './controls/reservation-control.js';
import type { Write } from './controls/throttles.js';
import { LimitControl, type LimitControlDependencies, limitedKeys } from './limit-control.js';
import { decidePod, type PodContext, type PodPolicy, type VolumePolicy } from './policy/pod-policy.js';
import type { ReservationStatus, VolumeStatus } from './report/blkio-status.js';
import { eventsFor, withoutVolume } from './report/events.js';
import type { Pass } from './report/pass.js';
import { reportPod } from './report/pod-report.js';
import type { Launch } from './start-gate.js';
import { NO_TARGETS, type PodCgroups, type ThrottleTargets } from './targets/pod-cgroups.js';
import type { NodeVolume, PodVolume } from './targets/pod-volumes.js';
import { noteStackedVolumes } from './targets/stacked-volumes.js';
import type { StoragePod } from './targets/storage-pod.js';
import { type DeviceSources, findDevices } from './targets/volume-devices.js';

interface PodReconcilerDependencies extends LimitControlDependencies {
  devices: DeviceSources;
  podCgroups: PodCgroups;
  events: EventRecorder;
  reserving: ReservationControl | undefined;
  usesNri: () => boolean;
  /** Whether no watch of the API server works. */
  isServerAway: () => boolean;
  /** Whether another sidecar of this node manages the driver's volumes. */
  isManagedElsewhere: (driver: string) => Promise<boolean>;
  /** How long a limit may be pending before an Event says so. */
  pendingGraceMs: number;
}

/** One pass for one pod: observe, decide, apply, report. */
export class PodReconciler {
  readonly #deps: PodReconcilerDependencies;
  readonly #passes = new Map<string, Pass>();
  readonly #pendingSince = new Map<string, number>();
  /** By pod UID, the volumes whose live device has been seen. */
  readonly #seenLive = new Map<string, Set<string>>();
  readonly #launches = new Map<string, Launch>();
  /** The pods that have had a pass with all their claims read. */
  readonly #known = new Set<string>();
  readonly #limits: LimitControl;
  readonly #controls: readonly IoControl<unknown>[];

  constructor(deps: PodReconcilerDependencies) {
    this.#deps = deps;
    this.#limits = new LimitControl(deps, this.#passes);
    this.#controls = [this.#limits, ...(deps.reserving ? [deps.reserving] : [])];
  }

  /** Whether the kernel may hold something newer than the pod's latest pass shows. */
  isWriting(uid: string): boolean {
    return this.#limits.isWriting(uid);
  }

  async stop(): Promise<void> {
    for (const control of this.#controls) await control.stop();
  }

  /** The latest pass of each pod that has something to report. */
  passes(): Pass[] {
    return [...this.#passes.values()];
  }

  passOf(uid: string): Pass | undefined {
    return this.#passes.get(uid);
  }

  /** Records that the runtime is creating or starting one of the pod's containers, for later passes. */
  noteLaunch(uid: string, launch: Launch): void {
    this.#launches.set(uid, { ...this.#launches.get(uid), ...launch });
  }

  async reconcile(pod: StoragePod, context: PodContext): Promise<'retry' | 'done'> {
    const { checkpoint, reserving } = this.#deps;
    const { uid } = pod.metadata;
    const previous = this.#passes.get(uid);
    const policy = decidePod(pod, context, (object) => checkpoint.lastGood(object, uid), this.#deps.policy);
    policy.volumes.push(...(await this.#abandoned(uid, context.volumes, policy)));
    policy.unmanaged = await this.#managedNowhere(policy.unmanaged);
    const lastGoodChanged = checkpoint.setPod(uid, {
      lastGood: lastGoodEntries(policy, checkpoint.pod(uid)),
    });
    checkpoint.forgetClaims(policy.lastGood.keys());

    const observed = await this.#observe(pod, policy.volumes, previous);
    const { targets } = observed;
    const limits = await this.#limits.apply(observed);
    const late = await this.#lateWrites(uid, targets, limits.writes, previous);
    if (context.volumes.every(({ kind }) => kind !== 'unknown')) this.#known.add(uid);
    const reservations = reserving?.apply(observed) ?? [];

    const pass: Pass = {
      pod,
      policy,
      targets,
      ...limits,
      late,
      reservations,
      unsaved: checkpoint.problemOf(uid),
    };
    const result = this.#report(pass, this.#limits.ownedAfter(pass));
    // Saved after the limit is written: the disk may be busy with the very pod that the limit is to slow.
    if (lastGoodChanged) await checkpoint.save();
    return result;
  }

  /** The pod has ended or is gone. Its cgroups go with it, so there is nothing to lift. */
  forget(uid: string): void {
    const { checkpoint, podCgroups } = this.#deps;
    podCgroups.forget(uid);
    this.#deps.devices.folders.forget(uid);
    for (const control of this.#controls) control.forget(uid);
    this.#known.delete(uid);
    this.#passes.delete(uid);
    this.#pendingSince.delete(uid);
    this.#seenLive.delete(uid);
    this.#launches.delete(uid);
    if (checkpoint.forgetPod(uid)) void checkpoint.save();
  }

  /** Volumes for which nothing is set count too once any has something: they may share its device. */
  async #observe(
    pod: StoragePod,
    policies: readonly VolumePolicy[],
    previous: Pass | undefined,
  ): Promise<ObservedPod> {
    const { podCgroups, devices } = this.#deps;
    const { uid } = pod.metadata;
    if (!this.#controls.some((control) => control.concerns(uid, policies))) {
      podCgroups.forget(uid);
      return { pod, volumes: [], targets: NO_TARGETS };
    }
    const seenLive = this.#seenLive.get(uid) ?? new Set<string>();
    const launch = this.#launches.get(uid);
    const [volumes, targets] = await Promise.all([
      Promise.all(
        policies.map(async (each) => ({
          ...each,
          ...(await findDevices(pod, each.volume, devices, {
            wasLive: seenLive.has(each.volume.name),
            isLaunched: launch !== undefined,
          })),
          formerDevices: formerDevicesOf(each.volume, previous),
        })),
      ),
      podCgroups.targetsOf(pod, launch?.container),
    ]);
    await noteStackedVolumes(volumes, devices.sysRoot);
    for (const { volume, live } of volumes) if (live) this.#seenLive.set(uid, seenLive.add(volume.name));
    return { pod, volumes, targets };
  }

  #report(pass: Pass, owned: PodEntry['owned']): 'retry' | 'done' {
    const { checkpoint, events: recorder, pendingGraceMs, isServerAway } = this.#deps;
    const { uid, namespace, name, deletionTimestamp } = pass.pod.metadata;
    // A volume whose last limit was just lifted has nothing more to show.
    const volumes = pass.volumes.filter(
      ({ volume, decisions, devices }) =>
        decisions.length > 0 ||
        owned.some((each) => each.volume === volume.name) ||
        devices.some((device) =>
          [...(pass.plan.get(device)?.values() ?? [])].some(({ value }) => value !== undefined),
        ),
    );
    const status = reportPod({ ...pass, volumes });
    if (volumes.length + pass.reservations.length + status.problems.length > 0)
      this.#passes.set(uid, { ...pass, volumes });
    else this.#passes.delete(uid);

    // Events about an outage would come from every pod of the cluster at once, and only when it is over.
    const isWaiting = ({ state, reason }: VolumeStatus | ReservationStatus): boolean =>
      state === 'pending' && !(reason === 'Stale' && isServerAway());
    const waiting = status.volumes.some(isWaiting) || pass.reservations.some((each) => each.isWaiting);
    const since = this.#pendingSince.get(uid) ?? performance.now();
    if (waiting) this.#pendingSince.set(uid, since);
    else this.#pendingSince.delete(uid);
    const overdue = !deletionTimestamp && performance.now() - since >= pendingGraceMs;

    const isSettled = (subject: VolumeStatus | ReservationStatus): boolean =>
      pass.reservations.some((each, index) => status.reservations?.[index] === subject && !each.isWaiting);
    const { events, announced } = eventsFor(
      status,
      checkpoint.pod(uid).announced,
      (each) => each.reason === 'WriteFailed' || isSettled(each) || (overdue && isWaiting(each)),
      pass.policy.volumes.flatMap(({ volume }) => (volume.kind === 'unknown' ? volume.name : [])),
    );
    for (const event of events) recorder.record({ kind: 'Pod', namespace, name, uid }, event);
    if (checkpoint.setPod(uid, { owned, announced })) void checkpoint.save();
    return waiting || pass.conditions.size > 0 ? 'retry' : 'done';
  }

  /**
   * The volumes that have limits of ours, but no policy: their last key has gone, or `--driver` no longer names their
   * driver. Their limits are lifted, unless another sidecar has taken them over.
   */
  async #abandoned(uid: string, volumes: readonly PodVolume[], policy: PodPolicy): Promise<VolumePolicy[]> {
    const { checkpoint, isManagedElsewhere } = this.#deps;
    const { drivers } = this.#deps.policy;
    const managed = new Set(policy.volumes.map(({ volume }) => volume));
    const abandoned: VolumePolicy[] = [];
    for (const volume of volumes) {
      if (!('driver' in volume) || managed.has(volume)) continue;
      const { owned, announced } = checkpoint.pod(uid);
      if (!owned.some((each) => each.volume === volume.name)) continue;
      const isOurs = drivers.length === 0 || drivers.includes(volume.driver);
      if (!isOurs && (await isManagedElsewhere(volume.driver)))
        checkpoint.setPod(uid, { announced: withoutVolume(announced, volume.name) });
      else abandoned.push({ volume, decisions: [] });
    }
    return abandoned;
  }

  async #managedNowhere(volumes: readonly NodeVolume[]): Promise<NodeVolume[]> {
    const elsewhere = new Set<string>();
    for (const driver of new Set(volumes.map((each) => each.driver)))
      if (await this.#deps.isManagedElsewhere(driver)) elsewhere.add(driver);
    return volumes.filter(({ driver }) => !elsewhere.has(driver));
  }

  /** The throttles of live containers that were wanted before the container started, but written after its first IO. */
  async #lateWrites(
    uid: string,
    targets: ThrottleTargets,
    writes: readonly Write[],
    previous: Pass | undefined,
  ): Promise<Write[]> {
    const { fs, usesNri } = this.#deps;
    const isFirstPass = !this.#known.has(uid);
    const wasWanted = ({ dir, device, key }: Write): boolean =>
      isFirstPass ||
      (previous?.actual.get(dir)?.get(device)?.[key] === undefined &&
        (previous?.volumes.some((found) => limitedKeys(found).includes(key)) ?? false));
    const isGated = this.#launches.has(uid) && !this.#launches.get(uid)?.isUngated && usesNri();
    return [
      ...(previous?.late.filter(({ dir }) => targets.users.includes(dir)) ?? []),
      ...(isGated ? [] : await lateWrites(fs, targets, writes.filter(wasWanted))),
    ];
  }
}

/** A device that the volume has left stays in its plan until its limits are off it. */
function formerDevicesOf({ name }: PodVolume, previous: Pass | undefined): string[] {
  const found = previous?.volumes.find(({ volume }) => volume.name === name);
  const uncleared = found?.formerDevices.filter((device) => previous?.conditions.has(device)) ?? [];
  return [...new Set([...(found?.devices ?? []), ...uncleared])];
}

/** The values to save. A claim that cannot be read for now keeps its earlier ones. */
function lastGoodEntries(policy: PodPolicy, entry: PodEntry): PodEntry['lastGood'] {
  const hasUnknownClaim = policy.volumes.some(({ volume }) => volume.kind === 'unknown');
  const kept = hasUnknownClaim ? entry.lastGood.filter(({ uid }) => !policy.lastGood.has(uid)) : [];
  const fresh = [...policy.lastGood].map(([uid, values]) => ({ uid, values }));
  return [...fresh, ...kept].filter(({ values }) => Object.keys(values).length > 0);
}
