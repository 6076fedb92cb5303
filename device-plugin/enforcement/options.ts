import { join } from 'node:path';
import type { Logger } from '../../shared/service/index.js';
import { Enforcer } from './enforcer.js';
import { ShareFolders } from './share-folders.js';
import { readStandIns, StandInFolder } from './stand-in-folder.js';

/** As measured on an H200. Older GPUs take less. */
const CONTEXT_BYTES = 518 * 2 ** 20;

/** `protect` ends overuse once a neighbour's booked memory is at stake, `kill` all lasting overuse too, and `report` none. */
export type OveruseAction = 'protect' | 'report' | 'kill';

export interface EnforcementOptions {
  /** The folder with the built stand-ins. If absent, nothing is capped inside containers. */
  standInDir?: string | undefined;
  /** What a CUDA context is charged. */
  contextBytes?: number | undefined;
  /** How long overuse must last before it counts. Default 30,000. */
  overuseMs?: number;
  /** Default `protect`. */
  onOveruse?: OveruseAction;
}

export interface StandInParts {
  readonly enforcer: Enforcer;
  readonly folders: ShareFolders;
}

/** Undefined where containers get no stand-in. It writes nothing yet. */
export async function standInParts(
  stateDir: string,
  { standInDir, contextBytes = CONTEXT_BYTES }: EnforcementOptions,
  log: Logger,
): Promise<StandInParts | undefined> {
  if (standInDir === undefined) return undefined;
  const standIns = new StandInFolder(join(stateDir, 'stand-ins'), await readStandIns(standInDir));
  const folders = new ShareFolders(join(stateDir, 'limits'), join(stateDir, 'pages'));
  return { folders, enforcer: new Enforcer({ standIns, folders, contextBytes, log }) };
}
