import type { IoKey } from '../../shared/cgroup/index.js';
import type { Pod } from '../../shared/kube/index.js';
import type { Share } from '../budgets/share-table.js';
import { planOfCgroup } from '../budgets/share-writer.js';
import type { DevicePlan } from '../plan.js';
import type { ThrottleTargets } from '../targets/pod-cgroups.js';
import { type Held, loosest, type Write } from '../controls/throttles.js';
import type { VolumeDevices } from '../targets/volume-devices.js';
import { type Obstacle, pending, unsupported } from '../model/condition.js';
import { formatIoValue } from '../policy/io-value.js';
import type { PodPolicy, VolumePolicy } from '../policy/pod-policy.js';
import type { Decision } from '../policy/precedence.js';
import type { LimitStatus, PodStatus, Verdict, VolumeStatus } from './blkio-status.js';
import { escapesOf } from './escapes.js';

export type FoundVolume = VolumePolicy & VolumeDevices;

/** All that one pass learned about a pod. */
export interface Pass {
  pod: Pod;
  policy: PodPolicy;
  /** Those that have a limit, or had one. */
  volumes: FoundVolume[];
  targets: ThrottleTargets;
  plan: DevicePlan;
  /** Where a limit of the plan is divided. They move between passes, and `held` with them. */
  shares: readonly Share[];
  held: Held;
  /** Throttles that came after their container's first IO. */
  late: Write[];
  /** By device. */
  obstacles: ReadonlyMap<string, Obstacle>;
}

const FOREIGN = 'ForeignLimit';

export function reportPod(pass: Pass): PodStatus {
  const { namespace, name, uid } = pass.pod.metadata;
  const problems = pass.policy.problems.map((problem): Verdict => ({ state: 'invalid', ...problem }));
  if (pass.policy.nothingToLimit) {
    const message = 'the pod asks for an IO limit, but has no PVC or CSI volume to apply it to';
    problems.push({ state: 'unsupported', reason: 'NoVolume', message });
  }
  const volumes = pass.volumes.map((volume) => reportVolume(volume, pass));
  for (const { state, reason, message } of volumes.flatMap(({ limits }) => limits)) {
    if (reason === FOREIGN) problems.push({ state, reason, message });
  }
  return { namespace, name, uid, cgroups: pass.targets.cgroups.map(({ dir }) => dir), volumes, problems };
}

/** What keeps the kernel from holding this volume's part of the plan, if anything. */
export function obstacleOf({ obstacle, devices }: FoundVolume, pass: Pass): Obstacle | undefined {
  const known = obstacle ?? pass.targets.obstacle ?? devices.map((d) => pass.obstacles.get(d)).find(Boolean);
  if (known) return known;
  if (pass.held.size === 0) return pending('NoCgroup', "the pod's cgroups have gone");
  const frozen = pass.shares.find((share) => share.frozen && devices.includes(share.device));
  if (frozen) {
    const why = `its share of the ${frozen.key} ceiling does not grow while another pod on the volume is pending`;
    return pending('SharerUnknown', why);
  }
  const drifted = [...pass.held].some(([dir, limits]) => {
    const plan = planOfCgroup(pass.plan, pass.shares, dir);
    return devices.some((device) =>
      [...(plan.get(device) ?? [])].some(([key, { value }]) => limits.get(device)?.[key] !== value),
    );
  });
  return drifted ? pending('Drifted', 'something else changed the limit; it is being put back') : undefined;
}

/** What the kernel lets a pod do on `devices`: the sum of its shares, or else the weakest of its throttles. */
export function actualLimit(
  { held, shares }: Pass,
  devices: readonly string[],
  key: IoKey,
): bigint | 'unlimited' | undefined {
  const weakest = loosest(held, devices, key);
  const used = sharesIn(shares, devices, key).filter(({ unused }) => !unused);
  if (used.length === 0 || typeof weakest !== 'bigint') return weakest;
  return used.reduce((sum, { cgroup, device }) => sum + (held.get(cgroup.dir)?.get(device)?.[key] ?? 0n), 0n);
}

function sharesIn(shares: readonly Share[], devices: readonly string[], key: IoKey): Share[] {
  return shares.filter((share) => share.key === key && devices.includes(share.device));
}

function reportVolume(found: FoundVolume, pass: Pass): VolumeStatus {
  const { volume, devices, decisions } = found;
  const obstacle = obstacleOf(found, pass);
  const escapes = obstacle ? [] : escapesOf(found, pass);
  const verdictOf = (
    { reason, message }: Omit<Verdict, 'state'> = { reason: 'Applied', message: '' },
  ): Verdict => obstacle ?? { state: 'applied', reason, message };
  const storage = volume.kind === 'storage' ? volume : undefined;
  return {
    name: volume.name,
    claim: storage?.claim?.metadata.name ?? null,
    driver: storage?.driver ?? null,
    devices,
    ...verdictOf(escapes[0]),
    notes: devices.length > 0 ? [...found.notes, ...sharingNotes(found, pass), ...pass.targets.notes] : [],
    escapes: escapes.map(({ reason, message }) => ({ reason, message })),
    limits: decisions.map((decision) => {
      const { key } = decision;
      const actual = actualLimit(pass, devices, key);
      const ours = devices.some((device) => pass.plan.get(device)?.has(key));
      if (obstacle || ours || typeof actual !== 'bigint') {
        const shares = sharesIn(pass.shares, devices, key).map(({ cgroup: { dir }, device }) => ({
          cgroup: dir,
          device,
          actual: pass.held.has(dir) ? String(pass.held.get(dir)?.get(device)?.[key] ?? 'unlimited') : null,
        }));
        const verdict = verdictOf(escapes.find(({ keys }) => keys.includes(key)));
        return { ...reportLimit(decision, verdict, actual), ...(shares.length > 0 && { shares }) };
      }
      const message =
        `volume "${volume.name}" keeps a ${key} of ${formatIoValue(actual, key)} that this sidecar has no record of setting; ` +
        'set any limit and then lift it, or replace the pod';
      return reportLimit(decision, unsupported(FOREIGN, message), actual);
    }),
  };
}

function reportLimit(
  { key, value, source, problem }: Decision,
  verdict: Verdict,
  actual?: bigint | string,
): LimitStatus {
  return {
    key,
    wanted: String(value),
    actual: actual === undefined ? null : String(actual),
    source,
    ...(problem ? { state: 'invalid', ...problem } : verdict),
  };
}

function sharingNotes({ volume, devices, decisions }: FoundVolume, { volumes, plan }: Pass): string[] {
  return devices.flatMap((device) => {
    const others = volumes.filter((each) => each.volume !== volume && each.devices.includes(device));
    if (others.length === 0) return [];
    const stricter = [...(plan.get(device) ?? [])].flatMap(([key, rule]) => {
      const own = decisions.find((decision) => decision.key === key)?.value;
      if (rule.value === undefined || rule.value === own) return [];
      return [`; the stricter ${key} of "${rule.volume ?? ''}" wins: ${formatIoValue(rule.value, key)}`];
    });
    const names = others.map((each) => `"${each.volume.name}"`).join(', ');
    return [`shares device ${device} and its budget with ${names}${stricter.join('')}`];
  });
}
