import {
  type Cgroup,
  type CgroupFs,
  type IoKey,
  type IoLimits,
  readIoLimits,
  writeIoLimits,
} from '../../shared/cgroup/index.js';
import { codeOf, messageOf } from '../../shared/service/index.js';
import type { DevicePlan } from '../plan.js';
import { type Obstacle, pending, unsupported } from '../model/condition.js';

/** What the kernel holds: by cgroup folder, then device. Cgroups that have gone are left out. */
export type Held = Map<string, Map<string, IoLimits>>;

export interface Write {
  dir: string;
  device: string;
  key: IoKey;
  was: bigint | undefined;
  value: bigint | undefined;
}

export interface Outcome {
  held: Held;
  /** By device. */
  obstacles: Map<string, Obstacle>;
  writes: Write[];
}

/** Writes where the kernel differs from a cgroup's plan, and reads back. One device's failure does not stop another. */
export async function applyPlan(
  fs: CgroupFs,
  cgroups: readonly Cgroup[],
  planOf: (dir: string) => DevicePlan,
): Promise<Outcome> {
  const outcome: Outcome = { held: new Map(), obstacles: new Map(), writes: [] };
  await Promise.all(
    cgroups.map(async (cgroup) => {
      const plan = planOf(cgroup.dir);
      const obstacles = await applyTo(fs, cgroup, plan, outcome).catch((error: unknown) => {
        const obstacle =
          codeOf(error) === 'not-found'
            ? unsupported(
                'NoIoController',
                `${messageOf(error)}; the io controller is off there, or the kernel has no throttling`,
              )
            : pending('NodeUnreadable', messageOf(error));
        return new Map([...plan.keys()].map((device) => [device, obstacle]));
      });
      // Containers end at any moment, and that is no failure.
      if (obstacles.size > 0 && !(await fs.exists(cgroup.dir))) outcome.held.delete(cgroup.dir);
      else for (const [device, obstacle] of obstacles) outcome.obstacles.set(device, obstacle);
    }),
  );
  return outcome;
}

async function applyTo(
  fs: CgroupFs,
  cgroup: Cgroup,
  plan: DevicePlan,
  outcome: Outcome,
): Promise<Map<string, Obstacle>> {
  const { dir } = cgroup;
  const obstacles = new Map<string, Obstacle>();
  const before = await readIoLimits(fs, cgroup);
  const needed = differences(plan, before);
  for (const [device, changes] of needed) {
    try {
      await writeIoLimits(fs, cgroup, device, changes);
      for (const [key, value] of changes)
        outcome.writes.push({ dir, device, key, was: before.get(device)?.[key], value });
    } catch (error) {
      obstacles.set(device, unsupported('KernelRefused', messageOf(error)));
    }
  }
  const after = needed.size > 0 ? await readIoLimits(fs, cgroup) : before;
  outcome.held.set(dir, after);
  for (const device of differences(plan, after).keys()) {
    if (obstacles.has(device)) continue;
    obstacles.set(device, pending('ReadBackDiffers', `${dir} does not hold what was written for ${device}`));
  }
  return obstacles;
}

function differences(
  plan: DevicePlan,
  held: Map<string, IoLimits>,
): Map<string, Map<IoKey, bigint | undefined>> {
  const byDevice = new Map<string, Map<IoKey, bigint | undefined>>();
  for (const [device, rules] of plan) {
    const differing = [...rules].filter(([key, { value }]) => held.get(device)?.[key] !== value);
    if (differing.length > 0)
      byDevice.set(device, new Map(differing.map(([key, { value }]) => [key, value])));
  }
  return byDevice;
}

/** What the kernel holds now. Cgroups that cannot be read are left out. */
export async function readHeld(fs: CgroupFs, cgroups: readonly Cgroup[]): Promise<Held> {
  const held: Held = new Map();
  for (const cgroup of cgroups) {
    const limits = await readIoLimits(fs, cgroup).catch(() => undefined);
    if (limits) held.set(cgroup.dir, limits);
  }
  return held;
}

/** The weakest of a key's limits over all cgroups and the given devices. `undefined` if nothing was read. */
export function loosest(
  held: Held,
  devices: readonly string[],
  key: IoKey,
): bigint | 'unlimited' | undefined {
  let weakest: bigint | undefined;
  for (const limits of held.values()) {
    for (const device of devices) {
      const value = limits.get(device)?.[key];
      if (value === undefined) return 'unlimited';
      if (weakest === undefined || value > weakest) weakest = value;
    }
  }
  return weakest;
}
