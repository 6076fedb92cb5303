import { rename } from 'node:fs/promises';
import { type CheckpointFormat, CheckpointStore, type LockWait } from '../../shared/checkpoint/index.js';
import { codeOf, ignoring } from '../../shared/service/index.js';

/**
 * Opens state that the agent can rebuild. A file that fails with one of `codes` is kept as `PATH.corrupt`, and the
 * state starts empty.
 */
export async function openOrSetAside<T>(
  path: string,
  format: CheckpointFormat<T>,
  wait: LockWait,
  codes: readonly ('corrupt' | 'newer')[],
  onSetAside: (keptAs: string, error: unknown) => void,
): Promise<CheckpointStore<T>> {
  try {
    return await CheckpointStore.open(path, format, wait);
  } catch (error) {
    if (!codes.some((code) => code === codeOf(error))) throw error;
    const keptAs = `${path}.corrupt`;
    await rename(path, keptAs).catch(ignoring('ENOENT'));
    onSetAside(keptAs, error);
    return CheckpointStore.open(path, format, wait);
  }
}
