import { join, resolve } from 'node:path';
import type { Answer } from '../../shared/node/answer.js';
import { hostMayExecute } from '../../shared/node/host-exec.js';

export interface HookPlaceOptions {
  /** `--state-dir`. */
  readonly stateDir: string;
  readonly hostRoot: string;
  readonly procRoot: string;
  /** `--hook-dir`. */
  readonly hookDir?: string | undefined;
}

/** The folders that may hold hooks. The one in the state folder outlasts a reboot, and so comes first. */
export function hookFolders({ stateDir, hostRoot }: HookPlaceOptions): { onDisk: string; inRun: string } {
  return { onDisk: resolve(stateDir, 'gpu/hooks'), inRun: join(hostRoot, 'run/kube-ration/hooks') };
}

/** Where the agent says why the host can run no hook. It is absent otherwise. */
export function hookErrorPath(stateDir: string): string {
  return resolve(stateDir, 'gpu/hook-error');
}

/** The folder from which the runtime is to run hooks. It changes nothing, and never rejects. */
export async function hookPlace(options: HookPlaceOptions): Promise<Answer<string>> {
  if (options.hookDir !== undefined)
    return { value: resolve(options.hookDir), evidence: '--hook-dir names it' };
  const { onDisk, inRun } = hookFolders(options);
  const { value, evidence } = await hostMayExecute(onDisk, options.procRoot);
  return { value: value === false ? inRun : onDisk, evidence };
}
