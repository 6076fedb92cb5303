import { mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { tryLock } from '../../shared/checkpoint/file-lock.js';
import { codeOf, RationError } from '../../shared/service/index.js';

const LOCK = 'lock';

/** Runs `work` in `verify/` under the state folder, which no agent reads, and removes that afterwards. */
export async function inWorkFolder<T>(stateDir: string, work: (dir: string) => Promise<T>): Promise<T> {
  const dir = join(stateDir, 'verify');
  const lock = await mkdir(dir, { recursive: true })
    .then(() => tryLock(join(dir, LOCK)))
    .catch((cause: unknown) => {
      if (cause instanceof RationError) throw cause;
      const fix = 'run as root, or set --state-dir';
      throw new RationError('unavailable', `cannot write in ${dir} (${codeOf(cause) ?? ''}): ${fix}`, {
        cause,
      });
    });
  if (!lock) throw new RationError('locked', `another \`ration verify\` is running in ${dir}`);
  try {
    // A run that was killed has left its files.
    for (const name of await readdir(dir)) if (name !== LOCK) await rm(join(dir, name), { recursive: true });
    return await work(dir);
  } finally {
    await rm(dir, { recursive: true, force: true }).finally(() => lock.close());
  }
}
