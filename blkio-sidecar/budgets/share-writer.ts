import type { CgroupFs } from '../../shared/cgroup/index.js';
import { applyPlan, type ActualLimits, type ApplyResult, readActualLimits } from '../controls/throttles.js';
import { pending } from '../model/condition.js';
import type { DevicePlan } from '../model/device-plan.js';
import type { Share } from './share-table.js';
import type { PodLimits } from './shared-budgets.js';

interface ShareWrite {
  pod: PodLimits;
  shares: readonly Share[];
  /** Write the rest of the pod's plan too. */
  whole: boolean;
}

/** `plan` for one cgroup, with its shares in place of the limits that they divide. */
export function planOfCgroup(plan: DevicePlan, shares: readonly Share[], dir: string): DevicePlan {
  const own = shares.filter(({ cgroup }) => cgroup.dir === dir);
  if (own.length === 0) return plan;
  const result: DevicePlan = new Map([...plan].map(([device, rules]) => [device, new Map(rules)]));
  for (const { device, key, value } of own) {
    const rules = result.get(device) ?? new Map<never, never>();
    result.set(device, new Map([...rules, [key, { value }]]));
  }
  return result;
}

/**
 * Lowers throttles, then sets new ones, then raises, so that a sum stays within its budget between any two writes,
 * and so also if the process dies there. If one cannot be lowered, none is raised.
 */
export async function writeShares(
  fs: CgroupFs,
  writes: readonly ShareWrite[],
): Promise<{ outcomes: Map<ShareWrite, ApplyResult>; lowered: boolean }> {
  const before: ActualLimits = await readActualLimits(
    fs,
    writes.flatMap(({ pod }) => pod.targets.cgroups),
  );
  const actualOf = ({ cgroup, device, key }: Share): bigint | undefined =>
    before.get(cgroup.dir)?.get(device)?.[key];
  const isLower = (share: Share): boolean => share.value < (actualOf(share) ?? 0n);
  const isNew = (share: Share): boolean => actualOf(share) === undefined;
  const isHigher = (share: Share): boolean => share.value > (actualOf(share) ?? share.value);

  const written = new Map(writes.map((write): [ShareWrite, ApplyResult['writes']] => [write, []]));
  const refused = new Set<string>();
  for (const isDue of [isLower, isNew]) {
    for (const write of writes) {
      const due = write.shares.filter(isDue);
      const cgroups = [...new Set(due.map(({ cgroup }) => cgroup))];
      const outcome = await applyPlan(fs, cgroups, (dir) => planOfCgroup(new Map(), due, dir));
      written.get(write)?.push(...outcome.writes);
      if (isDue === isLower) for (const device of outcome.conditions.keys()) refused.add(device);
    }
  }

  const outcomes = new Map<ShareWrite, ApplyResult>();
  for (const write of writes) {
    const { pod, whole } = write;
    const waiting = refused.size > 0 ? write.shares.filter(isHigher) : [];
    const shares = write.shares.map((share) =>
      waiting.includes(share) ? { ...share, value: actualOf(share) ?? share.value } : share,
    );
    const plan: DevicePlan = whole ? pod.plan : new Map<string, never>();
    const outcome = await applyPlan(fs, pod.targets.cgroups, (dir) => planOfCgroup(plan, shares, dir));
    outcome.writes.unshift(...(written.get(write) ?? []));
    for (const { device, key } of waiting) {
      const why = `its share of ${key} is not raised, as another cgroup's could not be lowered`;
      if (!outcome.conditions.has(device)) outcome.conditions.set(device, pending('SharerUnknown', why));
    }
    outcomes.set(write, outcome);
  }
  return { outcomes, lowered: refused.size === 0 };
}
