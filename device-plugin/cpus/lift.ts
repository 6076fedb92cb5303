import { rename, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { type Cgroups, readEffectiveCpuset } from '../../shared/cgroup/index.js';
import { tryLock } from '../../shared/checkpoint/file-lock.js';
import type { Container, CriClient } from '../../shared/cri/index.js';
import { ignoring, messageOf, RationError } from '../../shared/service/ration-error.js';
import { readKubeletCpuPolicy } from './kubelet-policy.js';
import { allowedIn, type Machine, machineReader } from './machine.js';
import { cpuStatePath, liftedCpuStatePath } from './policy.js';

export interface LiftCpusOptions {
  /** `--state-dir`. */
  stateDir: string;
  kubeletRoot: string;
  cri: Pick<CriClient, 'list' | 'updateResources'>;
  cgroups: Cgroups;
  /** Default `/`. */
  hostRoot?: string;
}

/** How many containers an error names. */
const MAX_NAMED = 10;

/**
 * Gives every container all CPUs and memory nodes again, reads that back, and then sets the CPU state aside, even a
 * corrupt one. Says how many containers it changed. Without a state file it changes nothing, and throws if a container
 * is confined all the same. Throws `locked` while the agent runs. After any failure it can be run again.
 */
export async function liftCpus(options: LiftCpusOptions): Promise<number> {
  const path = cpuStatePath(options.stateDir);
  if (!(await stat(path).catch(ignoring('ENOENT')))) {
    await requireNoneConfined(path, options);
    return 0;
  }
  const lock = await tryLock(`${path}.lock`);
  if (!lock) throw new RationError('locked', `the GPU agent holds ${path}: stop it first`);
  try {
    // Every cpuset is then kubelet's, and it would not notice the change.
    const isKubelets = (await readKubeletCpuPolicy(options.kubeletRoot)) === 'static';
    const count = isKubelets ? 0 : await release(options);
    await rename(path, liftedCpuStatePath(options.stateDir));
    return count;
  } finally {
    await lock.close();
  }
}

async function release(options: LiftCpusOptions): Promise<number> {
  const { cri, cgroups, hostRoot = '/' } = options;
  const machine = await machineReader(cgroups, hostRoot)();
  const resources = { cpusetCpus: String(machine.cpus), cpusetMems: String(machine.mems) };
  const failures = new Map<string, string>();
  const containers = await liveContainers(options);
  for (const { id } of containers)
    await cri.updateResources(id, resources).catch((error: unknown) => failures.set(id, messageOf(error)));

  // One that has exited meanwhile needs nothing. One that is just starting takes an update, and ignores it.
  const stuck: string[] = [];
  for (const container of await liveContainers(options)) {
    const why = failures.get(container.id) ?? (await confinementOf(container, cgroups, machine));
    if (why !== undefined) stuck.push(`${labelOf(container)}: ${why}`);
  }
  if (stuck.length === 0) return containers.length - failures.size;
  throw new RationError('unavailable', `cannot give all CPUs back to ${listOf(stuck)}`);
}

/** The state may have been lost. But another program may have set these cpusets, so they are only reported. */
async function requireNoneConfined(path: string, options: LiftCpusOptions): Promise<void> {
  const { cgroups, kubeletRoot, hostRoot = '/' } = options;
  const kubeletPolicy = await readKubeletCpuPolicy(kubeletRoot);
  if (kubeletPolicy === 'static' || !cgroups.hierarchies.some(({ controllers }) => controllers.includes('cpuset')))
    return;
  const containers = await liveContainers(options).catch((error: unknown) => {
    // With neither kubelet nor a runtime, this machine is no node.
    if (kubeletPolicy === undefined) return [];
    throw error;
  });
  if (containers.length === 0) return;
  const machine = await machineReader(cgroups, hostRoot)();
  const confined: string[] = [];
  for (const container of containers) {
    const why = await confinementOf(container, cgroups, machine);
    if (why !== undefined) confined.push(`${labelOf(container)}: ${why}`);
  }
  if (confined.length === 0) return;
  throw new RationError(
    'not-found',
    `${path} is missing, and containers are confined: ${listOf(confined)}. If --cpu-policy exclusive did that, ` +
      'make that file, empty, and lift again. If another program did, no pin of ours is left',
  );
}

async function liveContainers({ cri }: LiftCpusOptions): Promise<Container[]> {
  return (await cri.list()).filter(({ state }) => state === 'running' || state === 'created');
}

/** How a container has less than its pod's cgroup allows. Undefined if it has all, or has no cpuset on this kernel. */
async function confinementOf(container: Container, cgroups: Cgroups, machine: Machine): Promise<string | undefined> {
  const cgroup = await cgroups.ofContainer(container, 'cpuset').catch(ignoring('not-found'));
  if (!cgroup) return undefined;
  for (const what of ['cpus', 'mems'] as const) {
    const actual = await readEffectiveCpuset(cgroups.fs, cgroup, what).catch(ignoring('not-found'));
    const allowed = await allowedIn(cgroups, { ...cgroup, dir: dirname(cgroup.dir) }, what, machine[what]);
    if (actual && !actual.contains(allowed))
      return `it has only ${what === 'cpus' ? 'CPUs' : 'memory nodes'} ${String(actual)}`;
  }
  return undefined;
}

function labelOf({ podNamespace, podName, name }: Container): string {
  return `${podNamespace}/${podName} ${name}`;
}

function listOf(lines: readonly string[]): string {
  const more = lines.length > MAX_NAMED ? [`and ${lines.length - MAX_NAMED} more`] : [];
  return [...lines.slice(0, MAX_NAMED), ...more].join('; ');
}
