import { rename } from 'node:fs/promises';
import { CheckpointStore, type LockWait } from '../../shared/checkpoint/index.js';
import { codeOf, ignoring, type Logger } from '../../shared/service/index.js';
import { type Placements, PLACEMENTS_FORMAT } from './placements-format.js';

/**
 * Opens the saved placements, and sets a corrupt file aside. The CDI specs tell which GPU each pod has, whereas
 * an agent that stayed down would leave running pods to be failed at kubelet's next restart.
 */
export async function openPlacements(
  path: string,
  wait: LockWait,
  log: Logger,
): Promise<CheckpointStore<Placements>> {
  try {
    return await CheckpointStore.open(path, PLACEMENTS_FORMAT, wait);
  } catch (error) {
    if (codeOf(error) !== 'corrupt') throw error;
    const keptAs = `${path}.corrupt`;
    await rename(path, keptAs).catch(ignoring('ENOENT'));
    log.error({ keptAs }, 'the state file is corrupt; learning placements from the CDI specs');
    return CheckpointStore.open(path, PLACEMENTS_FORMAT, wait);
  }
}
