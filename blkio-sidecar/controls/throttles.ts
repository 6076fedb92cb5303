import {
  type Cgroup,
  type CgroupFs,
  type IoKey,
  type IoLimits,
  readIoLimits,
  writeIoLimits,
} from '../../shared/cgroup/index.js';
import { codeOf, messageOf } from '../../shared/service/index.js';
import { type Condition, pending, unsupported } from '../model/condition.js';
import type { DevicePlan } from '../model/device-plan.js';

/** The limits in the kernel, by cgroup folder, then device. Cgroups that have gone are left out. */
export type ActualLimits = Map<string, Map<string, IoLimits>>;

export interface Write {
  dir: string;
  device: string;
  key: IoKey;
  was: bigint | undefined;
  value: bigint | undefined;
}

export interface ApplyResult {
  actual: ActualLimits;
  /** By device. */
  conditions: Map<string, Condition>;
  writes: Write[];
}

/** Writes where the kernel differs from a cgroup's plan, and reads back. One device's failure does not stop another. */
export async function applyPlan(
  fs: CgroupFs,
  cgroups: readonly Cgroup[],
  planOf: (dir: string) => DevicePlan,
): Promise<ApplyResult> {
  const outcome: ApplyResult = { actual: new Map(), conditions: new Map(), writes: [] };
  await Promise.all(
    cgroups.map(async (cgroup) => {
      const plan = planOf(cgroup.dir);
      const conditions = await applyTo(fs, cgroup, plan, outcome).catch((error: unknown) => {
        const condition =
          codeOf(error) === 'not-found'
            ? unsupported(
                'NoIoController',
                `${messageOf(error)}; the io controller is off there, or the kernel has no throttling`,
              )
            : pending('NodeUnreadable', messageOf(error));
        return new Map([...plan.keys()].map((device) => [device, condition]));
      });
      // Containers end at any moment, and that is no failure.
      if (conditions.size > 0 && !(await fs.exists(cgroup.dir))) outcome.actual.delete(cgroup.dir);
      else for (const [device, condition] of conditions) outcome.conditions.set(device, condition);
    }),
  );
  return outcome;
}

async function applyTo(
  fs: CgroupFs,
  cgroup: Cgroup,
  plan: DevicePlan,
  outcome: ApplyResult,
): Promise<Map<string, Condition>> {
  const { dir } = cgroup;
  const conditions = new Map<string, Condition>();
  const before = await readIoLimits(fs, cgroup);
  const needed = differences(plan, before);
  for (const [device, changes] of needed) {
    try {
      await writeIoLimits(fs, cgroup, device, changes);
      for (const [key, value] of changes)
        outcome.writes.push({ dir, device, key, was: before.get(device)?.[key], value });
    } catch (error) {
      conditions.set(device, failedWrite(error));
    }
  }
  const after = needed.size > 0 ? await readIoLimits(fs, cgroup) : before;
  outcome.actual.set(dir, after);
  for (const device of differences(plan, after).keys()) {
    if (conditions.has(device)) continue;
    conditions.set(device, pending('ReadBackDiffers', `${dir} does not hold what was written for ${device}`));
  }
  return conditions;
}

/** What no retry changes: the kernel will not have the rule, or the tree is not ours to write. */
const REFUSALS = ['EINVAL', 'ERANGE', 'ENODEV', 'ENXIO', 'ENOTSUP', 'ENOENT', 'EROFS', 'EACCES', 'EPERM'];

function failedWrite(error: unknown): Condition {
  const errno = error instanceof Error ? codeOf(error.cause) : undefined;
  return errno === undefined || REFUSALS.includes(errno)
    ? unsupported('KernelRefused', messageOf(error))
    : pending('WriteFailed', messageOf(error));
}

function differences(
  plan: DevicePlan,
  actual: Map<string, IoLimits>,
): Map<string, Map<IoKey, bigint | undefined>> {
  const byDevice = new Map<string, Map<IoKey, bigint | undefined>>();
  for (const [device, rules] of plan) {
    const differing = [...rules].filter(([key, { value }]) => actual.get(device)?.[key] !== value);
    if (differing.length > 0)
      byDevice.set(device, new Map(differing.map(([key, { value }]) => [key, value])));
  }
  return byDevice;
}

/** Reads the limits from the kernel. Cgroups that cannot be read are left out. */
export async function readActualLimits(fs: CgroupFs, cgroups: readonly Cgroup[]): Promise<ActualLimits> {
  const actual: ActualLimits = new Map();
  for (const cgroup of cgroups) {
    const limits = await readIoLimits(fs, cgroup).catch(() => undefined);
    if (limits) actual.set(cgroup.dir, limits);
  }
  return actual;
}

/** The weakest of a key's limits over all cgroups and the given devices. `undefined` if nothing was read. */
export function loosest(
  actual: ActualLimits,
  devices: readonly string[],
  key: IoKey,
): bigint | 'unlimited' | undefined {
  let weakest: bigint | undefined;
  for (const limits of actual.values()) {
    for (const device of devices) {
      const value = limits.get(device)?.[key];
      if (value === undefined) return 'unlimited';
      if (weakest === undefined || value > weakest) weakest = value;
    }
  }
  return weakest;
}
