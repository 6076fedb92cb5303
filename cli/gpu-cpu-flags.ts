import type { Option } from 'commander';
import { CPU_POLICIES } from '../device-plugin/index.js';
import { CpuSet } from '../shared/cgroup/cpuset.js';
import { flag } from './flags.js';

export function cpuPolicyFlag(): Option {
  return flag('--cpu-policy <policy>', 'whether GPU containers can have CPUs of their own')
    .choices(CPU_POLICIES)
    .default('off');
}

export function reservedCpusFlag(): Option {
  return flag('--reserved-cpus <list>', 'CPUs that are never pinned, such as 0-1,64-65', (text) => {
    const cpus = CpuSet.parse(text);
    if (cpus.isEmpty)
      throw new Error('reserve at least one CPU, for the containers that have none of their own');
    return cpus;
  }).default(CpuSet.of([0]), '0');
}
