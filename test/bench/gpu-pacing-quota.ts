import { spawn } from 'node:child_process';
import { mkdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { CGROUP_ROOT, isCgroupV2, v1Hierarchies } from '../lab/cgroups.ts';
import { dyingWithUs, exitOf } from '../lab/command.ts';

/** kubelet's default. */
const PERIOD_US = 100_000;

/** On v2, the nearest cgroup, from this process's own upwards, that gives its children the CPU controller. */
function parentCgroup() {
  if (!isCgroupV2()) return v1Hierarchies().find(({ controllers }) => controllers.includes('cpu'))?.dir;
  const own = /^0::(.*)/m.exec(readFileSync('/proc/self/cgroup', 'utf8'))[1];
  for (let dir = join(CGROUP_ROOT, own); dir.startsWith(CGROUP_ROOT); dir = dirname(dir))
    if (/\bcpu\b/.test(readFileSync(join(dir, 'cgroup.subtree_control'), 'utf8'))) return dir;
}

/** Makes a cgroup with a CFS quota of `cpus`, as a container's CPU limit is. Throws where that is not allowed. */
export function cpuQuota(cpus) {
  const parent = parentCgroup();
  if (!parent) throw new Error('no cgroup offers the CPU controller');
  const dir = join(parent, `ration-pacing-${process.pid}`);
  const quota = Math.round(cpus * PERIOD_US);
  const files = isCgroupV2()
    ? { 'cpu.max': `${quota} ${PERIOD_US}` }
    : { 'cpu.cfs_period_us': PERIOD_US, 'cpu.cfs_quota_us': quota };
  mkdirSync(dir);
  try {
    for (const [file, value] of Object.entries(files)) writeFileSync(join(dir, file), String(value));
  } catch (error) {
    rmdirSync(dir);
    throw error;
  }
  let busy;
  return {
    /** Moves the process in, beside one that wants a whole CPU. */
    crowd(pid) {
      const [program, ...args] = dyingWithUs(['sh', '-c', 'while :; do :; done']);
      const child = spawn(program, args, { stdio: 'ignore' });
      busy = { child, exited: exitOf(child) };
      for (const each of [pid, child.pid]) writeFileSync(join(dir, 'cgroup.procs'), String(each));
    },
    /** In how many periods the quota ran out. */
    throttled: () => Number(/^nr_throttled (\d+)/m.exec(readFileSync(join(dir, 'cpu.stat'), 'utf8'))[1]),
    async remove() {
      busy?.child.kill('SIGKILL');
      await busy?.exited.catch(() => {});
      rmdirSync(dir);
    },
  };
}
