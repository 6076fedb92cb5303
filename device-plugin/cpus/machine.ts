import { basename, dirname } from 'node:path';
import { type Cgroup, type Cgroups, CpuSet, readEffectiveCpuset } from '../../shared/cgroup/index.js';
import { ignoring } from '../../shared/service/index.js';
import { readCores, readNumaTopology } from './topology.js';

const KUBEPODS = /^(.+-)?kubepods(\.slice)?$/;
const MAX_DEPTH = 10;

/** The part of the machine that pods may use. */
export interface Machine {
  readonly cpus: CpuSet;
  /** The NUMA nodes that pods may take memory from. */
  readonly mems: CpuSet;
  /** The `mems` that have no CPU. */
  readonly cpulessMems: CpuSet;
  /** The physical cores, each with all its threads, even those that pods may not use. */
  readonly cores: readonly CpuSet[];
  /** The NUMA nodes that have some of `cpus`. */
  readonly nodes: readonly { readonly id: number; readonly cpus: CpuSet }[];
}

/** The NUMA nodes that `cpus` lie on. */
export function nodesOf({ nodes }: Machine, cpus: CpuSet): CpuSet {
  return CpuSet.of(nodes.filter((node) => node.cpus.overlaps(cpus)).map(({ id }) => id));
}

/** Gives a reader of the machine as it is now. It throws `unsupported` without a cpuset controller. */
export function machineReader(cgroups: Cgroups, hostRoot: string): () => Promise<Machine> {
  let kubepods: string | undefined;
  let cores: CpuSet[] = [];
  return async () => {
    const hierarchy = cgroups.hierarchy('cpuset');
    kubepods ??= await findKubepods(cgroups, hierarchy.mountPoint);
    const top = { hierarchy, dir: kubepods ?? hierarchy.mountPoint };
    const numa = await readNumaTopology(hostRoot);
    const online = CpuSet.union(numa.map(({ cpus }) => cpus));
    if (!CpuSet.union(cores).equals(online)) cores = await readCores(hostRoot, online);
    const withMemory = CpuSet.of(numa.filter(({ memoryBytes }) => memoryBytes > 0).map(({ id }) => id));
    const cpus = await allowedIn(cgroups, top, 'cpus', online);
    const nodes = numa.map((node) => ({ id: node.id, cpus: node.cpus.within(cpus) }));
    const mems = await allowedIn(cgroups, top, 'mems', withMemory);
    const cpulessMems = mems.within(CpuSet.of(numa.filter((node) => node.cpus.isEmpty).map(({ id }) => id)));
    return { cpus, mems, cpulessMems, cores, nodes: nodes.filter((node) => !node.cpus.isEmpty) };
  };
}

/** What a cgroup may use of `all`. On v2 it may lack the controller, and on v1 a new one is empty. Its nearest ancestor then counts. */
export async function allowedIn(
  cgroups: Cgroups,
  cgroup: Cgroup,
  what: 'cpus' | 'mems',
  all: CpuSet,
): Promise<CpuSet> {
  const allowed = await readEffectiveCpuset(cgroups.fs, cgroup, what).catch(ignoring('not-found'));
  if (allowed?.overlaps(all)) return allowed.within(all);
  if (cgroup.dir === cgroup.hierarchy.mountPoint) return all;
  return allowedIn(cgroups, { ...cgroup, dir: dirname(cgroup.dir) }, what, all);
}

/** kubelet makes the kubepods cgroup under its --cgroup-root. */
async function findKubepods({ fs }: Cgroups, mountPoint: string): Promise<string | undefined> {
  let level = [mountPoint];
  for (let depth = 0; depth < MAX_DEPTH; depth++) {
    const children = await Promise.all(level.map((dir) => fs.children(dir).catch(ignoring('not-found'))));
    level = children.flatMap((dirs) => dirs ?? []);
    const found = level.find((dir) => KUBEPODS.test(basename(dir)));
    if (found) return found;
  }
  return undefined;
}
