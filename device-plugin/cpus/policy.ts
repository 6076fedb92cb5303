import { rm } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { CpuSet } from '../../shared/cgroup/cpuset.js';

export const CPU_POLICIES = ['off', 'exclusive'] as const;
export type CpuPolicy = (typeof CPU_POLICIES)[number];

export interface CpuOptions {
  /** Default `off`. */
  cpuPolicy?: CpuPolicy;
  /** These stay in the default set. Default CPU 0. */
  reservedCpus?: CpuSet;
  /** If absent, NRI is not used. */
  nriSocket?: string | undefined;
  /** If absent, it is found. */
  kubeletRoot?: string | undefined;
  /** Default `/`. */
  hostRoot?: string;
}

/** The file exists from the first start of the exclusive policy until it is lifted. */
export function cpuStatePath(stateDir: string): string {
  return resolve(stateDir, 'gpu', 'cpus.json');
}

/** Where `ration lift` leaves the state, so that the policy's next start can give each container the CPUs that it had. */
export function liftedCpuStatePath(stateDir: string): string {
  return resolve(stateDir, 'gpu', 'cpus.lifted.json');
}

/** It never rejects: a copy that stays behind is checked against the node's pods like any other state. */
export async function dropLiftedPins(stateDir: string): Promise<void> {
  await rm(liftedCpuStatePath(stateDir), { force: true }).catch(() => undefined);
}
