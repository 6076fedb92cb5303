import { type CgroupFs, IO_KEYS, type IoKey } from '../shared/cgroup/index.js';
import { type EventRecorder, type Pod, podLabel } from '../shared/kube/index.js';
import type { Logger } from '../shared/service/index.js';
import { Balancer } from './budgets/balancer.js';
import { holdBack, planDevices } from './plan.js';
import { lateWrites } from './controls/late-writes.js';
import { NO_TARGETS, type PodCgroups, type ThrottleTargets } from './targets/pod-cgroups.js';
import { loosest, type Outcome, readHeld, type Write } from './controls/throttles.js';
import { type DeviceSources, findDevices } from './targets/volume-devices.js';
import type { Ledger, PodEntry } from './checkpoint.js';
import { decidePod, type PodPolicy, type PolicyOptions } from './policy/pod-policy.js';
import { announce } from './report/events.js';
import { type FoundVolume, obstacleOf, type Pass, reportPod } from './report/pod-report.js';
import type { Launch } from './start-gate.js';
import type { PodVolume } from './targets/pod-volumes.js';

export interface ReconcilerParts {
  policy: PolicyOptions;
  devices: DeviceSources;
  podCgroups: PodCgroups;
  fs: CgroupFs;
  ledger: Ledger;
  events: EventRecorder;
  log: Logger;
  onRepair: () => void;
  requestPass: (podUid: string) => void;
  /** The other pods on this node that use one of a pod's claims, and have had limits written for it. */
  otherUsersOf: (pod: Pod, claimName: string) => string[];
  usesNri: () => boolean;
  /** How long a limit may be pending before an Event says so. */
  pendingGraceMs: number;
}

/** One pass for one pod: observe, decide, apply, report. */
export class Reconciler {
  readonly #parts: ReconcilerParts;
  readonly #passes = new Map<string, Pass>();
  readonly #pendingSince = new Map<string, number>();
  /** By pod UID, the volumes whose live device has been seen. */
  readonly #seenLive = new Map<string, Set<string>>();
  readonly #launches = new Map<string, Launch>();
  /** The pods that have had a pass. */
  readonly #known = new Set<string>();
  readonly #balancer: Balancer;

  constructor(parts: ReconcilerParts) {
    this.#parts = parts;
    this.#balancer = new Balancer({
      ...parts,
      floors: parts.policy.floors,
      onMoved: (uid, { held, shares }) => {
        const pass = this.#passes.get(uid);
        // A pod that has stopped sharing a limit keeps its last shares until its own pass has raised them.
        if (pass && shares.length >= pass.shares.length) this.#passes.set(uid, { ...pass, held, shares });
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

  /** Later passes take it into account. */
  noteLaunch(uid: string, launch: Launch): void {
    this.#launches.set(uid, { ...this.#launches.get(uid), ...launch });
  }

  async reconcile(pod: Pod, podVolumes: readonly PodVolume[]): Promise<'retry' | 'done'> {
    const { ledger, podCgroups, fs, devices } = this.#parts;
    const { uid } = pod.metadata;
    const previous = this.#passes.get(uid);
    const entry = ledger.pod(uid);
    const policy = decidePod(pod, podVolumes, (object) => ledger.lastGood(object, uid), this.#parts.policy);

    // Volumes without a limit count too once any has one: they may share its device.
    const concerned = entry.owned.length > 0 || policy.volumes.some(({ decisions }) => decisions.length > 0);
    const seenLive = this.#seenLive.get(uid) ?? new Set<string>();
    const launch = this.#launches.get(uid);
    const [all, targets] = await Promise.all([
      Promise.all(
        (concerned ? policy.volumes : []).map(async (each) => ({
          ...each,
          ...(await findDevices(pod, each.volume, devices, {
            wasLive: seenLive.has(each.volume.name),
            isLaunched: launch !== undefined,
          })),
        })),
      ),
      concerned ? podCgroups.targetsOf(pod, launch?.container) : NO_TARGETS,
    ]);
    if (!concerned) podCgroups.forget(uid);
    for (const { volume, live } of all) if (live) this.#seenLive.set(uid, seenLive.add(volume.name));

    const ownedBy = ({ volume }: FoundVolume): IoKey[] =>
      entry.owned.find((each) => each.volume === volume.name)?.keys ?? [];
    const plan = planDevices(
      all
        .filter(({ obstacle }) => !obstacle)
        .map((found) => ({
          ...found,
          name: found.volume.name,
          owned: ownedBy(found),
          formerDevices:
            previous?.volumes.find(({ volume }) => volume.name === found.volume.name)?.devices ?? [],
        })),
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
      ...(found.obstacle ? [] : limitedKeys(found)),
    ]);
    const ownsMore = ledger.setPod(uid, { owned: intended });
    const remembersMore = ledger.setPod(uid, { lastGood: memories(policy, entry) });
    ledger.forgetClaims(policy.lastGood.keys());
    if (ownsMore) await ledger.save();
    const unplaced = all.flatMap((found) =>
      found.obstacle?.state === 'pending'
        ? ownedBy(found).map((key) => ({ volume: found.volume.name, key }))
        : [],
    );
    const held = await readHeld(fs, unplaced.length > 0 ? targets.cgroups : []);
    // The kernel shows only the shares of a divided limit.
    const heldBack = holdBack(
      plan,
      unplaced,
      (device, key) =>
        (previous?.shares.length ? previous.plan.get(device)?.get(key)?.value : undefined) ??
        loosest(held, [device], key),
    );
    const outcome = await this.#balancer.apply({
      uid,
      targets,
      plan,
      volumes: all.flatMap(({ volume, obstacle, devices, copies = 1, decisions }) =>
        obstacle ? [] : [{ pv: pvOf(volume), devices, copies, decisions }],
      ),
      otherUsersOf: (pv) => {
        const volume = podVolumes.find((each) => pvOf(each) === pv);
        const claim = volume?.kind === 'storage' ? volume.claim : undefined;
        return claim
          ? this.#parts.otherUsersOf(pod, claim.metadata.name).filter((other) => this.#mayHoldLimits(other))
          : [];
      },
    });
    this.#noteRepairs(pod, outcome, this.#passes.get(uid));
    for (const [device, obstacle] of heldBack) outcome.obstacles.set(device, obstacle);
    const late = await this.#lateWrites(uid, targets, outcome.writes, previous);
    const pass: Pass = { pod, policy, volumes, targets, plan, ...outcome, late };
    const owned = ownership(volumes, (found) =>
      obstacleOf(found, pass)
        ? (intended.find((each) => each.volume === found.volume.name)?.keys ?? [])
        : limitedKeys(found),
    );

    const result = this.#report(pass, owned);
    // A changed value does not wait for the disk, which may be busy with the very pod that it is to slow.
    if (remembersMore) await ledger.save();
    return result;
  }

  /** The pod has ended or is gone. Its cgroups go with it, so there is nothing to lift. */
  forget(uid: string): void {
    const { ledger, podCgroups } = this.#parts;
    podCgroups.forget(uid);
    this.#balancer.forget(uid);
    this.#known.delete(uid);
    this.#passes.delete(uid);
    this.#pendingSince.delete(uid);
    this.#seenLive.delete(uid);
    this.#launches.delete(uid);
    if (ledger.forgetPod(uid)) void ledger.save();
  }

  #report(pass: Pass, owned: PodEntry['owned']): 'retry' | 'done' {
    const { ledger, events: recorder, pendingGraceMs } = this.#parts;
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
    if (volumes.length + status.problems.length > 0) this.#passes.set(uid, { ...pass, volumes });
    else this.#passes.delete(uid);

    const waiting = status.volumes.some(({ state }) => state === 'pending');
    const since = this.#pendingSince.get(uid) ?? performance.now();
    if (waiting) this.#pendingSince.set(uid, since);
    else this.#pendingSince.delete(uid);
    const overdue = !deletionTimestamp && performance.now() - since >= pendingGraceMs;

    const { events, announced } = announce(status, ledger.pod(uid).announced, overdue);
    for (const event of events) recorder.record({ kind: 'Pod', namespace, name, uid }, event);
    if (ledger.setPod(uid, { owned, announced })) void ledger.save();
    return waiting ? 'retry' : 'done';
  }

  /** After a reboot a pod owns limits, and has none in the kernel. */
  #mayHoldLimits(uid: string): boolean {
    const held = this.#passes.get(uid)?.held;
    return !held || [...held.values()].some((byDevice) => byDevice.size > 0);
  }

  /** Throttles that were wanted before their container started and came after its first IO, while it lives. */
  async #lateWrites(
    uid: string,
    targets: ThrottleTargets,
    writes: readonly Write[],
    previous: Pass | undefined,
  ): Promise<Write[]> {
    const { fs, usesNri } = this.#parts;
    const isFirstPass = !this.#known.has(uid);
    this.#known.add(uid);
    const wasWanted = ({ dir, device, key }: Write): boolean =>
      isFirstPass ||
      (previous?.held.get(dir)?.get(device)?.[key] === undefined &&
        (previous?.volumes.some((found) => limitedKeys(found).includes(key)) ?? false));
    const isGated = this.#launches.has(uid) && usesNri();
    return [
      ...(previous?.late.filter(({ dir }) => targets.users.includes(dir)) ?? []),
      ...(isGated ? [] : await lateWrites(fs, targets, writes.filter(wasWanted))),
    ];
  }

  /** A write is a repair if the last pass saw that very value in that very cgroup. */
  #noteRepairs(pod: Pod, { writes }: Outcome, previous: Pass | undefined): void {
    for (const { dir, device, key, value } of writes) {
      if (value === undefined || previous?.held.get(dir)?.get(device)?.[key] !== value) continue;
      this.#parts.log.warn(
        { pod: podLabel(pod), cgroup: dir, device, key },
        'put back a limit that had been changed',
      );
      this.#parts.onRepair();
    }
  }
}

function pvOf(volume: PodVolume): string | undefined {
  return volume.kind === 'storage' && volume.claim ? volume.folder : undefined;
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

/** What is remembered of a claim that cannot be read just now is kept. */
function memories(policy: PodPolicy, entry: PodEntry): PodEntry['lastGood'] {
  const blind = policy.volumes.some(({ volume }) => volume.kind === 'unknown');
  const kept = blind ? entry.lastGood.filter(({ uid }) => !policy.lastGood.has(uid)) : [];
  const fresh = [...policy.lastGood].map(([uid, values]) => ({ uid, values }));
  return [...fresh, ...kept].filter(({ values }) => Object.keys(values).length > 0);
}
