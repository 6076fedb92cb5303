import { mkdir, readdir, rm, rmdir } from 'node:fs/promises';
import { join } from 'node:path';
import { tryLock } from '../../shared/checkpoint/file-lock.js';
import { codeOf, ignoring, RationError } from '../../shared/service/index.js';

/**
 * Runs `work` in `verify/` under the state folder, which no agent reads, and removes that afterwards. `work` gets
 * the folder for a GPU's index. Nothing else is ever removed, as `--state-dir` may name a folder with other uses.
 */
export async function inWorkFolder<T>(
  stateDir: string,
  work: (folderOf: (index: number) => string) => Promise<T>,
): Promise<T> {
  const dir = join(stateDir, 'verify');
  const lockFile = join(dir, 'ration.lock');
  const lock = await mkdir(dir, { recursive: true })
    .then(() => tryLock(lockFile))
    .catch((cause: unknown) => {
      if (cause instanceof RationError) throw cause;
      const fix = 'run as root, or set --state-dir';
      throw new RationError('unavailable', `cannot write in ${dir} (${codeOf(cause) ?? ''}): ${fix}`, {
        cause,
      });
    });
  if (!lock) throw new RationError('locked', `another \`ration verify\` is running in ${dir}`);

  async function sweep(): Promise<void> {
    for (const name of await readdir(dir)) {
      if (/^ration-gpu-\d+$/.test(name)) await rm(join(dir, name), { recursive: true });
    }
  }
  try {
    // A run that was killed has left its files.
    await sweep();
    return await work((index) => join(dir, `ration-gpu-${index}`));
  } finally {
    await sweep()
      .then(() => rm(lockFile))
      .finally(() => lock.close());
    await rmdir(dir).catch(ignoring('ENOTEMPTY', 'ENOTDIR', 'EBUSY'));
  }
}
