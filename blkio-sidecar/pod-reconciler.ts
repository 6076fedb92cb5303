import { type CgroupFs, IO_KEYS, type IoKey } from '../shared/cgroup/index.js';
import { type EventRecorder, podLabel } from '../shared/kube/index.js';
import type { Logger } from '../shared/service/index.js';
import { Balancer } from './budgets/balancer.js';
import type { BlkioCheckpoint, PodEntry } from './checkpoint.js';
import { lateWrites } from './controls/late-writes.js';
import type { ReservationControl } from './controls/reservation-control.js';
import { loosest, type ApplyResult, readActualLimits, type Write } from './controls/throttles.js';
import { unsupported } from './model/condition.js';
import { deferLoosening, planDevices } from './plan.js';
import {
  decidePod,
  type PodContext,
  type PodPolicy,
  type PolicyOptions,
  type VolumePolicy,
} from './policy/pod-policy.js';
import type { ReservationStatus, VolumeStatus } from './report/blkio-status.js';
import { eventsFor, withoutVolume } from './report/events.js';
import type { FoundVolume, Pass } from './report/pass.js';
import { conditionOf, reportPod } from './report/pod-report.js';
import type { Launch } from './start-gate.js';
import { NO_TARGETS, type PodCgroups, type ThrottleTargets } from './targets/pod-cgroups.js';
import type { NodeVolume, PodVolume } from './targets/pod-volumes.js';
import { noteStackedVolumes } from './targets/stacked-volumes.js';
import type { StoragePod } from './targets/storage-pod.js';
import { type DeviceSources, findDevices } from './targets/volume-devices.js';

interface PodReconcilerDependencies {
  policy: PolicyOptions;
  devices: DeviceSources;
  podCgroups: PodCgroups;
  fs: CgroupFs;
  checkpoint: BlkioCheckpoint;
  events: EventRecorder;
  log: Logger;
  signal: AbortSignal;
  reserving: ReservationControl | undefined;
  onRepair: () => void;
  requestPass: (podUid: string) => void;
  /** The other pods on this node that use one of a pod's claims, and own limits for it. */
  otherUsersOf: (pod: StoragePod, claimName: string) => string[];
  usesNri: () => boolean;
  /** Whether no watch of the API server works. */
  isServerAway: () => boolean;
  /** Whether another sidecar of this node manages the driver's volumes. */
  isManagedElsewhere: (driver: string) => Promise<boolean>;
  /** How long a limit may be pending before an Event says so. */
  pendingGraceMs: number;
}

const NO_POD_CGROUP = unsupported(
  'NoPodCgroup',
  "the pod has no cgroup of its own; turn on kubelet's cgroupsPerQOS",
);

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
  readonly #balancer: Balancer;

  constructor(deps: PodReconcilerDependencies) {
    this.#deps = deps;
    this.#balancer = new Balancer({
      ...deps,
      floors: deps.policy.floors,
      onMoved: (uid, { actual, shares, conditions }) => {
        const pass = this.#passes.get(uid);
        // Only a new failure, or two pods whose writes fail would request each other's passes for ever.
        if ([...conditions.keys()].some((device) => !pass?.conditions.has(device))) deps.requestPass(uid);
        // A pod that has stopped sharing a limit keeps its last shares until its own pass has raised them.
        if (pass && shares.length >= pass.shares.length) this.#passes.set(uid, { ...pass, actual, shares });
      },
    });
  }

  /** Whether the kernel may hold something newer than the pod's latest pass shows. */
  isWriting(uid: string): boolean {
    return this.#balancer.isWriting(uid);
  }

  stop(): Promise<void> {
    return this.#balancer.stop();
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
    const podVolumes = context.volumes;
    const { checkpoint, podCgroups, fs, devices, reserving } = this.#deps;
    const { uid } = pod.metadata;
    const previous = this.#passes.get(uid);
    const entry = checkpoint.pod(uid);
    const policy = decidePod(pod, context, (object) => checkpoint.lastGood(object, uid), this.#deps.policy);

    policy.volumes.push(...(await this.#abandoned(uid, podVolumes, policy)));
    policy.unmanaged = await this.#managedNowhere(policy.unmanaged);

    // Volumes without a limit count too once any has one: they may share its device.
    const isLimited =
      entry.owned.length > 0 ||
      policy.volumes.some(({ decisions, reservations = [] }) => decisions.length + reservations.length > 0) ||
      reserving?.holds(uid);
    const seenLive = this.#seenLive.get(uid) ?? new Set<string>();
    const launch = this.#launches.get(uid);
    const [all, targets] = await Promise.all([
      Promise.all(
        (isLimited ? policy.volumes : []).map(async (each) => ({
          ...each,
          ...(await findDevices(pod, each.volume, devices, {
            wasLive: seenLive.has(each.volume.name),
            isLaunched: launch !== undefined,
          })),
          formerDevices: formerDevicesOf(each.volume, previous),
        })),
      ),
      isLimited ? podCgroups.targetsOf(pod, launch?.container) : NO_TARGETS,
    ]);
    await noteStackedVolumes(all, devices.sysRoot);
    if (!isLimited) podCgroups.forget(uid);
    for (const { volume, live } of all) if (live) this.#seenLive.set(uid, seenLive.add(volume.name));

    const ownedBy = ({ volume }: FoundVolume): IoKey[] =>
      entry.owned.find((each) => each.volume === volume.name)?.keys ?? [];
    const plan = planDevices(
      all
        .filter(({ condition }) => !condition)
        .map((found) => ({ ...found, name: found.volume.name, owned: ownedBy(found) })),
    );
    const volumes = all.filter(
      (found) =>
        found.decisions.length > 0 ||
        ownedBy(found).length > 0 ||
        found.devices.some((device) => plan.has(device)),
    );

    // Ownership is saved before a line is written and given up after it is gone, so a crash orphans none.
    const intended = ownership(volumes, (found) => [
      ...ownedBy(found),
      ...(found.condition ? [] : limitedKeys(found)),
    ]);
    const ownedChanged = checkpoint.setPod(uid, { owned: intended });
    const lastGoodChanged = checkpoint.setPod(uid, { lastGood: lastGoodEntries(policy, entry) });
    checkpoint.forgetClaims(policy.lastGood.keys());
    if (ownedChanged) await checkpoint.save();
    const unresolved = all.flatMap((found) =>
      found.condition?.state === 'pending'
        ? ownedBy(found).map((key) => ({ volume: found.volume.name, key }))
        : [],
    );
    const actual = await readActualLimits(fs, unresolved.length > 0 ? targets.cgroups : []);
    // The kernel shows only the shares of a divided limit.
    const deferred = deferLoosening(
      plan,
      unresolved,
      (device, key) =>
        (previous?.shares.length ? previous.plan.get(device)?.get(key)?.value : undefined) ??
        loosest(actual, [device], key),
    );
    const outcome = await this.#balancer.apply({
      uid,
      targets,
      plan,
      volumes: all.flatMap(({ volume, condition, devices, copies = 1, decisions }) =>
        condition || (volume.kind === 'storage' && volume.allOf)
          ? []
          : [{ pv: pvOf(volume), devices, copies, decisions }],
      ),
      otherUsersOf: (pv) => {
        const volume = podVolumes.find((each) => pvOf(each) === pv);
        const claim = volume?.kind === 'storage' ? volume.claim : undefined;
        return claim
          ? this.#deps.otherUsersOf(pod, claim.metadata.name).filter((other) => this.#mayHoldLimits(other))
          : [];
      },
    });
    this.#noteRepairs(pod, outcome, this.#passes.get(uid));
    for (const [device, condition] of deferred) outcome.conditions.set(device, condition);
    const late = await this.#lateWrites(uid, targets, outcome.writes, previous);
    if (podVolumes.every(({ kind }) => kind !== 'unknown')) this.#known.add(uid);
    const reservations = reserving?.apply(
      uid,
      targets.own,
      all.map(({ volume, reservations = [], capacity = {}, devices, condition }) => ({
        ...{ name: volume.name, reservations, capacity, devices },
        claimName: pod.volumes.find(({ name }) => name === volume.name)?.claimName,
        condition:
          condition ?? (targets.own === undefined ? (targets.condition ?? NO_POD_CGROUP) : undefined),
      })),
    );
    const pass: Pass = {
      pod,
      policy,
      volumes,
      reservations: reservations ?? [],
      targets,
      plan,
      ...outcome,
      late,
      unsaved: checkpoint.problemOf(uid),
    };
    const owned = ownership(volumes, (found) =>
      conditionOf(found, pass)
        ? (intended.find((each) => each.volume === found.volume.name)?.keys ?? [])
        : limitedKeys(found),
    );

    const result = this.#report(pass, owned);
    // Saved after the limit is written: the disk may be busy with the very pod that the limit is to slow.
    if (lastGoodChanged) await checkpoint.save();
    return result;
  }

  /** The pod has ended or is gone. Its cgroups go with it, so there is nothing to lift. */
  forget(uid: string): void {
    const { checkpoint, podCgroups } = this.#deps;
    podCgroups.forget(uid);
    this.#deps.devices.folders.forget(uid);
    this.#balancer.forget(uid);
    this.#deps.reserving?.forget(uid);
    this.#known.delete(uid);
    this.#passes.delete(uid);
    this.#pendingSince.delete(uid);
    this.#seenLive.delete(uid);
    this.#launches.delete(uid);
    if (checkpoint.forgetPod(uid)) void checkpoint.save();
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

  /** After a reboot a pod owns limits, and has none in the kernel. */
  #mayHoldLimits(uid: string): boolean {
    const actual = this.#passes.get(uid)?.actual;
    return !actual || [...actual.values()].some((byDevice) => byDevice.size > 0);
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

  /** A write is a repair if the last pass saw that very value in that very cgroup. */
  #noteRepairs(pod: StoragePod, { writes }: ApplyResult, previous: Pass | undefined): void {
    for (const { dir, device, key, value } of writes) {
      if (value === undefined || previous?.actual.get(dir)?.get(device)?.[key] !== value) continue;
      this.#deps.log.warn(
        { pod: podLabel(pod), cgroup: dir, device, key },
        'put back a limit that had been changed',
      );
      this.#deps.onRepair();
    }
  }
}

function pvOf(volume: PodVolume): string | undefined {
  return volume.kind === 'storage' && volume.claim ? volume.folder : undefined;
}

/** A device that the volume has left stays in its plan until its limits are off it. */
function formerDevicesOf({ name }: PodVolume, previous: Pass | undefined): string[] {
  const found = previous?.volumes.find(({ volume }) => volume.name === name);
  const uncleared = found?.formerDevices.filter((device) => previous?.conditions.has(device)) ?? [];
  return [...new Set([...(found?.devices ?? []), ...uncleared])];
}

function limitedKeys({ decisions }: FoundVolume): IoKey[] {
  return decisions.filter(({ value }) => value !== 'unlimited').map(({ key }) => key);
}

function ownership(
  volumes: readonly FoundVolume[],
  keysOf: (volume: FoundVolume) => IoKey[],
): PodEntry['owned'] {
  return volumes
    .map((found) => ({
      volume: found.volume.name,
      keys: IO_KEYS.filter((key) => keysOf(found).includes(key)),
    }))
    .filter(({ keys }) => keys.length > 0);
}

/** The values to save. A claim that cannot be read for now keeps its earlier ones. */
function lastGoodEntries(policy: PodPolicy, entry: PodEntry): PodEntry['lastGood'] {
  const hasUnknownClaim = policy.volumes.some(({ volume }) => volume.kind === 'unknown');
  const kept = hasUnknownClaim ? entry.lastGood.filter(({ uid }) => !policy.lastGood.has(uid)) : [];
  const fresh = [...policy.lastGood].map(([uid, values]) => ({ uid, values }));
  return [...fresh, ...kept].filter(({ values }) => Object.keys(values).length > 0);
}
