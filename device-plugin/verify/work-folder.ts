import { mkdir, mkdtemp, readdir, realpath, rm, rmdir } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { mountOptionsOf } from '../../shared/cgroup/mountinfo.js';
import { tryLock } from '../../shared/checkpoint/file-lock.js';
import { codeOf, ignoring, RationError } from '../../shared/service/index.js';

/**
 * Runs `work` in `verify/` under the state folder, which no agent reads, and removes that afterwards. `work` gets
 * the folder for a GPU's index. Nothing else is ever removed, as `--state-dir` may name a folder with other uses.
 * The loads map libraries from those folders, so beside a `noexec` state folder they are in the temporary one.
 */
export async function inWorkFolder<T>(
  stateDir: string,
  work: (folderOf: (index: number) => string) => Promise<T>,
  procRoot = '/proc',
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
    const workIn = (parent: string): Promise<T> => work((index) => join(parent, `ration-gpu-${index}`));
    if (await mayExecute(dir, procRoot)) return await workIn(dir);
    if (!(await mayExecute(tmpdir(), procRoot))) {
      const fix = 'set TMPDIR to a folder from which programs may run';
      throw new RationError('unavailable', `${dir} and ${tmpdir()} are mounted noexec: ${fix}`);
    }
    const temporary = await mkdtemp(join(tmpdir(), 'ration-verify-'));
    return await workIn(temporary).finally(() => rm(temporary, { recursive: true }));
  } finally {
    await sweep()
      .then(() => rm(lockFile))
      .finally(() => lock.close());
    await rmdir(dir).catch(ignoring('ENOTEMPTY', 'ENOTDIR', 'EBUSY'));
  }
}

/** By this process's own mounts, which its loads share. */
async function mayExecute(dir: string, procRoot: string): Promise<boolean> {
  return !(await mountOptionsOf(await realpath(dir), procRoot)).includes('noexec');
}
