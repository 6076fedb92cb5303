import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoring } from '../shared/service/index.js';

const STATE_FILE = /^(blkio(?:-.+)?)\.state(\.lock)?$/;

export function statePath(stateDir: string, instance: string): string {
  return join(stateDir, `${instance}.state`);
}

/** The sidecars that have run with this folder. One that has left only its lock file has lost its state. */
export async function instancesIn(stateDir: string): Promise<{ instance: string; hasState: boolean }[]> {
  const names = (await readdir(stateDir).catch(ignoring('ENOENT'))) ?? [];
  const instances = new Set(names.flatMap((name) => STATE_FILE.exec(name)?.[1] ?? []));
  return [...instances]
    .sort()
    .map((instance) => ({ instance, hasState: names.includes(`${instance}.state`) }));
}
