import { rm, stat } from 'node:fs/promises';
import type { Cgroups } from '../../shared/cgroup/index.js';
import { tryLock } from '../../shared/checkpoint/file-lock.js';
import type { CriClient } from '../../shared/cri/index.js';
import { ignoring, messageOf, RationError } from '../../shared/service/ration-error.js';
import { readKubeletCpuPolicy } from './kubelet-policy.js';
import { machineReader } from './machine.js';
import { cpuStatePath } from './policy.js';

export interface LiftCpusOptions {
  /** `--state-dir`. */
  stateDir: string;
  kubeletRoot: string;
  cri: Pick<CriClient, 'list' | 'updateResources'>;
  cgroups: Cgroups;
  /** Default `/`. */
  hostRoot?: string;
}

/**
 * Gives every container all CPUs and memory nodes again, then deletes the CPU state, even a corrupt one. Says how
 * many containers it changed. Without a state file, the policy has changed no cpuset, and none is touched.
 * Throws `locked` while the agent runs. After any failure the state is still there, and it can be run again.
 */
export async function liftCpus(options: LiftCpusOptions): Promise<number> {
  const path = cpuStatePath(options.stateDir);
  if (!(await stat(path).catch(ignoring('ENOENT')))) return 0;
  const lock = await tryLock(`${path}.lock`);
  if (!lock) throw new RationError('locked', `the GPU agent holds ${path}: stop it first`);
  try {
    // Every cpuset is then kubelet's, and it would not notice the change.
    const isKubelets = (await readKubeletCpuPolicy(options.kubeletRoot)) === 'static';
    const count = isKubelets ? 0 : await release(options);
    await rm(path, { force: true });
    return count;
  } finally {
    await lock.close();
  }
}

async function release({ cri, cgroups, hostRoot = '/' }: LiftCpusOptions): Promise<number> {
  const { cpus, mems } = await machineReader(cgroups, hostRoot)();
  const resources = { cpusetCpus: String(cpus), cpusetMems: String(mems) };
  const live = async (): ReturnType<CriClient['list']> =>
    (await cri.list()).filter(({ state }) => state === 'running' || state === 'created');
  const failures = new Map<string, string>();
  const containers = await live();
  for (const { id } of containers)
    await cri.updateResources(id, resources).catch((error: unknown) => failures.set(id, messageOf(error)));
  // One that has exited meanwhile needs nothing.
  const stuck = failures.size > 0 ? (await live()).filter(({ id }) => failures.has(id)) : [];
  if (stuck.length === 0) return containers.length - failures.size;
  const why = stuck.map(
    (each) => `${each.podNamespace}/${each.podName} ${each.name}: ${failures.get(each.id) ?? ''}`,
  );
  throw new RationError('unavailable', `cannot give all CPUs back to ${why.join('; ')}`);
}
