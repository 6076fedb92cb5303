import { type CgroupFs, IO_KEYS, type IoKey } from '../shared/cgroup/index.js';
import { podLabel } from '../shared/kube/index.js';
import type { Logger } from '../shared/service/index.js';
import { Balancer } from './budgets/balancer.js';
import type { BlkioCheckpoint, PodEntry } from './checkpoint.js';
import type { FoundVolume, IoControl, ObservedPod } from './controls/io-control.js';
import { type ApplyResult, loosest, readActualLimits } from './controls/throttles.js';
import { deferLoosening, planDevices } from './plan.js';
import type { PolicyOptions, VolumePolicy } from './policy/pod-policy.js';
import type { Pass } from './report/pass.js';
import { conditionOf } from './report/pod-report.js';
import type { PodVolume } from './targets/pod-volumes.js';
import type { StoragePod } from './targets/storage-pod.js';

export interface LimitControlDependencies {
  policy: PolicyOptions;
  fs: CgroupFs;
  checkpoint: BlkioCheckpoint;
  log: Logger;
  signal: AbortSignal;
  onRepair: () => void;
  requestPass: (podUid: string) => void;
  /** The other pods on this node that use one of a pod's claims, and own limits for it. */
  otherUsersOf: (pod: StoragePod, claimName: string) => string[];
}

type LimitOutcome = ApplyResult & Pick<Pass, 'volumes' | 'plan' | 'shares'>;

/** Limits: `io.max`, or the throttle files of cgroup v1. Where volumes share a device, the least wins. */
export class LimitControl implements IoControl<LimitOutcome> {
  readonly #deps: LimitControlDependencies;
  readonly #passes: Map<string, Pass>;
  readonly #balancer: Balancer;

  /** `passes` has each pod's latest. It is kept up to date as shares move between passes. */
  constructor(deps: LimitControlDependencies, passes: Map<string, Pass>) {
    this.#deps = deps;
    this.#passes = passes;
    this.#balancer = new Balancer({
      ...deps,
      floors: deps.policy.floors,
      onMoved: (uid, { actual, shares, conditions }) => {
        const pass = passes.get(uid);
        // Only a new failure, or two pods whose writes fail would request each other's passes for ever.
        if ([...conditions.keys()].some((device) => !pass?.conditions.has(device))) deps.requestPass(uid);
        // A pod that has stopped sharing a limit keeps its last shares until its own pass has raised them.
        if (pass && shares.length >= pass.shares.length) passes.set(uid, { ...pass, actual, shares });
      },
    });
  }

  concerns(uid: string, volumes: readonly VolumePolicy[]): boolean {
    return (
      this.#deps.checkpoint.pod(uid).owned.length > 0 || volumes.some(({ decisions }) => decisions.length > 0)
    );
  }

  async apply({ pod, volumes: all, targets }: ObservedPod): Promise<LimitOutcome> {
    const { checkpoint, fs, otherUsersOf } = this.#deps;
    const { uid } = pod.metadata;
    const previous = this.#passes.get(uid);
    const { owned } = checkpoint.pod(uid);
    const ownedBy = (found: FoundVolume): IoKey[] => keysIn(owned, found);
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
    if (checkpoint.setPod(uid, { owned: intended })) await checkpoint.save();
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
        const volume = all.find((each) => pvOf(each.volume) === pv)?.volume;
        const claim = volume?.kind === 'storage' ? volume.claim : undefined;
        return claim
          ? otherUsersOf(pod, claim.metadata.name).filter((other) => this.#mayHoldLimits(other))
          : [];
      },
    });
    this.#noteRepairs(pod, outcome);
    for (const [device, condition] of deferred) outcome.conditions.set(device, condition);
    return { ...outcome, volumes, plan };
  }

  /** What is still ours after a pass: a key that was lifted is given up only once that has been read back. */
  ownedAfter(pass: Pass): PodEntry['owned'] {
    const { owned } = this.#deps.checkpoint.pod(pass.pod.metadata.uid);
    return ownership(pass.volumes, (found) =>
      conditionOf(found, pass) ? keysIn(owned, found) : limitedKeys(found),
    );
  }

  /** Whether the kernel may hold something newer than the pod's latest pass shows. */
  isWriting(uid: string): boolean {
    return this.#balancer.isWriting(uid);
  }

  forget(uid: string): void {
    this.#balancer.forget(uid);
  }

  stop(): Promise<void> {
    return this.#balancer.stop();
  }

  /** After a reboot a pod owns limits, and has none in the kernel. */
  #mayHoldLimits(uid: string): boolean {
    const actual = this.#passes.get(uid)?.actual;
    return !actual || [...actual.values()].some((byDevice) => byDevice.size > 0);
  }

  /** A write is a repair if the last pass saw that very value in that very cgroup. */
  #noteRepairs(pod: StoragePod, { writes }: ApplyResult): void {
    const previous = this.#passes.get(pod.metadata.uid);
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

export function limitedKeys({ decisions }: FoundVolume): IoKey[] {
  return decisions.filter(({ value }) => value !== 'unlimited').map(({ key }) => key);
}

function pvOf(volume: PodVolume): string | undefined {
  return volume.kind === 'storage' && volume.claim ? volume.folder : undefined;
}

function keysIn(owned: PodEntry['owned'], { volume }: FoundVolume): IoKey[] {
  return owned.find((each) => each.volume === volume.name)?.keys ?? [];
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
