import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { readCheckpoint } from '../shared/checkpoint/checkpoint-store.js';
import { ignoring, messageOf } from '../shared/service/index.js';
import { BLKIO_CHECKPOINT_FORMAT } from './checkpoint.js';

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

/** Why a starting sidecar would exit, for each such file. It takes no lock, and changes nothing. */
export async function refusedStateFiles(stateDir: string): Promise<string[]> {
  const refused: string[] = [];
  for (const { instance } of await instancesIn(stateDir))
    await readCheckpoint(statePath(stateDir, instance), BLKIO_CHECKPOINT_FORMAT).catch((error: unknown) =>
      refused.push(messageOf(error)),
    );
  return refused;
}
