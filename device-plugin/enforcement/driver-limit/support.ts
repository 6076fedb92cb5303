import type { Cgroups } from '../../../shared/cgroup/index.js';
import { mountOptionsOf } from '../../../shared/cgroup/mountinfo.js';

const FIRST_DRIVER = 615;
/** The driver uses the first of these that the kernel has. */
const CONTROLLERS = ['dmem', 'misc'];

/** Why the driver can hold no limit on this node. */
export interface Unsupported {
  readonly reason: 'OldDriver' | 'CgroupV1' | 'ReadOnlyCgroups';
  readonly detail: string;
  readonly fix: string;
}

export function checkDriverVersion(version: string): Unsupported | undefined {
  if (parseInt(version, 10) >= FIRST_DRIVER) return undefined;
  return {
    reason: 'OldDriver',
    detail: `driver ${version} has no memory limits`,
    fix: `upgrade it to ${FIRST_DRIVER} or later`,
  };
}

export async function checkCgroupTree(cgroups: Cgroups): Promise<Unsupported | undefined> {
  const tree = cgroups.hierarchies.length > 0 ? cgroups.hierarchy() : undefined;
  if (tree?.version !== 2) {
    return {
      reason: 'CgroupV1',
      detail: 'containers are not on cgroup v2',
      fix: 'boot the node with systemd.unified_cgroup_hierarchy=1',
    };
  }
  if (!(await mountOptionsOf(tree.mountPoint, cgroups.procRoot)).includes('ro')) return undefined;
  return {
    reason: 'ReadOnlyCgroups',
    detail: `${tree.mountPoint} is mounted read-only`,
    fix: 'mount it read-write, as the component driver-memory-limit does',
  };
}

/**
 * Why the driver would not count a cgroup's processes against its limit, if so. It charges the nearest cgroup
 * that has its controller, yet takes a limit for one that lacks it, and reads that back.
 */
export async function checkController(
  cgroups: Pick<Cgroups, 'fs' | 'hierarchy'>,
  cgroupDir: string,
): Promise<string | undefined> {
  const controllersOf = async (dir: string): Promise<string[]> =>
    (await cgroups.fs.read(dir, 'cgroup.controllers')).split(/\s/);
  const available = await controllersOf(cgroups.hierarchy().mountPoint);
  const needed = CONTROLLERS.find((name) => available.includes(name));
  if (!needed) return 'the kernel has neither the dmem nor the misc cgroup controller; enable one';
  if ((await controllersOf(cgroupDir)).includes(needed)) return undefined;
  return `${cgroupDir} lacks the ${needed} controller; add +${needed} to cgroup.subtree_control in each cgroup above it`;
}

export function describeUnsupported({ detail, fix }: Unsupported): string {
  return `${detail}; ${fix}`;
}
