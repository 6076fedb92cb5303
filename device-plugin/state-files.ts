import { join } from 'node:path';
import { readCheckpoint } from '../shared/checkpoint/checkpoint-store.js';
import { codeOf, messageOf } from '../shared/service/index.js';
import { allocationsIn, PLACEMENTS_FORMAT } from './allocations/placements-format.js';
import type { CpuPolicy } from './cpus/policy.js';
import { checkCpuState } from './cpus/state-file.js';
import { HEALTH_FORMAT } from './devices/health-file.js';
import type { Allocation } from './model/allocation.js';

export interface StoredState {
  /** Why a starting agent would exit, for each such file. */
  readonly refused: string[];
  /** What is wrong with each file that it would set aside and rebuild. */
  readonly setAside: string[];
  readonly allocations: readonly Allocation[];
  /** The UUIDs of the GPUs that the last agent managed. */
  readonly gpus: readonly string[];
}

/** Reads the state files under `--state-dir` as a starting agent would. It takes no lock, and changes nothing. */
export async function inspectState(stateDir: string, cpuPolicy: CpuPolicy = 'off'): Promise<StoredState> {
  const [refused, setAside]: [string[], string[]] = [[], []];
  const unless =
    (...rebuilt: string[]) =>
    (error: unknown): undefined => {
      if (rebuilt.includes(codeOf(error) ?? ''))
        setAside.push(messageOf(error).replace(/\. It was left.*$/s, ''));
      else refused.push(messageOf(error));
    };
  const path = (name: string): string => join(stateDir, 'gpu', name);
  const placements = await readCheckpoint(path('placements.json'), PLACEMENTS_FORMAT).catch(
    unless('corrupt'),
  );
  const health = await readCheckpoint(path('health.json'), HEALTH_FORMAT).catch(unless('corrupt', 'newer'));
  await checkCpuState(stateDir, cpuPolicy).catch(unless());
  return {
    refused,
    setAside,
    allocations: placements ? allocationsIn(placements) : [],
    gpus: health?.gpus.map(({ gpu }) => gpu.uuid) ?? [],
  };
}
