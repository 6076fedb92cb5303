import { IO_KEYS, type IoKey } from '../../shared/cgroup/index.js';
import type { DevicePlan } from '../model/device-plan.js';
import type { Decision } from '../policy/limits.js';
import type { ThrottleTargets } from '../targets/pod-cgroups.js';
import { least } from './division.js';

interface LimitedVolume {
  /** The PV's name, if it has one: what makes it the same volume in another pod. */
  pv?: string;
  devices: readonly string[];
  /** How often the filesystem writes each block, as btrfs does on mirrored devices. */
  copies: number;
  decisions: readonly Decision[];
}

/** What a pass wants the kernel to hold for one pod, before anything is divided. */
export interface PodLimits {
  uid: string;
  targets: ThrottleTargets;
  plan: DevicePlan;
  /** Those whose devices are known, limited or not. */
  volumes: readonly LimitedVolume[];
  /** The other pods that may hold a part of a PV's ceiling. */
  otherUsersOf: (pv: string) => string[];
}

/** One pod's IO on one device. `limit` is its own limit there. */
export interface Part {
  pod: PodLimits;
  device: string;
  limit: bigint;
}

export interface IoBudget {
  key: IoKey;
  limit: bigint;
  parts: Part[];
  /** A pod that holds a part of it has not been found yet, so no share may grow. */
  incomplete: boolean;
}

/** The PVs whose ceilings bind a pod. */
export function ceilingsOf({ volumes }: PodLimits): string[] {
  return volumes.flatMap(({ pv, decisions }) =>
    pv !== undefined && decisions.some(({ ceiling }) => ceiling !== undefined) ? [pv] : [],
  );
}

/**
 * The budgets that would be exceeded if each cgroup got its pod's limit in full, and the others that bind the same
 * cgroups. There are none where each limit has one user.
 */
export function sharedBudgets(pods: readonly PodLimits[]): IoBudget[] {
  const all = IO_KEYS.flatMap((key) => budgetsOf(pods, key));
  const divided = new Set(all.filter(isShared).flatMap(({ parts }) => parts));
  return all
    .filter(({ parts }) => parts.some((part) => divided.has(part)))
    .map((budget) => {
      // A part that keeps its limit in full leaves that much less for the others.
      const kept = budget.parts
        .filter((part) => !divided.has(part))
        .reduce((sum, { limit }) => sum + limit, 0n);
      return {
        ...budget,
        limit: budget.limit - kept,
        parts: budget.parts.filter((part) => divided.has(part)),
      };
    });
}

/** Under gVisor a pod's only user is its sandbox. */
export function userCount({ pod: { targets } }: Part): bigint {
  return BigInt(Math.max(1, targets.users.length));
}

function isShared({ limit, parts, incomplete }: IoBudget): boolean {
  return incomplete || parts.reduce((sum, part) => sum + part.limit * userCount(part), 0n) > limit;
}

/** One for each pod and device, one for each pod and volume that spans devices, and one for each ceiling. */
function budgetsOf(pods: readonly PodLimits[], key: IoKey): IoBudget[] {
  const budgets: IoBudget[] = [];
  const ceilings = new Map<string, IoBudget>();
  for (const pod of pods.filter(({ targets }) => targets.cgroups.length > 0)) {
    const own = [...pod.plan].flatMap(([device, rules]) => {
      const limit = rules.get(key)?.value;
      return limit === undefined ? [] : [{ pod, device, limit }];
    });
    budgets.push(...own.map((part) => ({ key, limit: part.limit, parts: [part], incomplete: false })));

    for (const { pv, devices, copies, decisions } of pod.volumes) {
      const { value, ceiling } = decisions.find((decision) => decision.key === key) ?? {};
      if (typeof value !== 'bigint') continue;
      const parts = own.filter(({ device }) => devices.includes(device));
      // Each copy on another device is written there too, and is no more IO of the pod's.
      const factor = BigInt(key.startsWith('write') ? Math.min(copies, devices.length) : 1);
      if (parts.length > 1) budgets.push({ key, limit: value * factor, parts, incomplete: false });
      if (pv === undefined || ceiling === undefined) continue;
      const known = ceilings.get(pv);
      ceilings.set(pv, {
        key,
        limit: least(ceiling * factor, known?.limit),
        parts: [...new Set([...(known?.parts ?? []), ...parts])],
        incomplete: known?.incomplete ?? pod.otherUsersOf(pv).some((uid) => !hasVolume(pods, uid, pv)),
      });
    }
  }
  return [...budgets, ...ceilings.values()];
}

function hasVolume(pods: readonly PodLimits[], uid: string, pv: string): boolean {
  return pods.some((pod) => pod.uid === uid && pod.volumes.some((volume) => volume.pv === pv));
}
