import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { readCheckpoint } from '../shared/checkpoint/checkpoint-store.js';
import { ignoring, messageOf } from '../shared/service/index.js';
import { BLKIO_CHECKPOINT_FORMAT } from './checkpoint.js';

const STATE_FILE = /^blkio(-.+)?\.state$/;

/** The paths of all sidecars' state files. */
export async function stateFilesIn(stateDir: string): Promise<string[]> {
  const names = (await readdir(stateDir).catch(ignoring('ENOENT'))) ?? [];
  return names.filter((name) => STATE_FILE.test(name)).map((name) => join(stateDir, name));
}

/** Why a starting sidecar would exit, for each such file. It takes no lock, and changes nothing. */
export async function refusedStateFiles(stateDir: string): Promise<string[]> {
  const refused: string[] = [];
  for (const path of await stateFilesIn(stateDir))
    await readCheckpoint(path, BLKIO_CHECKPOINT_FORMAT).catch((error: unknown) => refused.push(messageOf(error)));
  return refused;
}
