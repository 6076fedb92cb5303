import { access, constants, readdir, readFile, realpath, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { loadDiagnostics } from '../../device-plugin/index.js';
import { mountOptionsOf } from '../../shared/cgroup/mountinfo.js';
import { codeOf, ignoring, messageOf } from '../../shared/service/index.js';
import { failed, ok, type Outcome, warning } from './finding.js';

const { LINKER_ERROR_FILE } = await loadDiagnostics();

/** An agent makes the folder if it must, so it is enough that it could. */
export async function checkWritable(folder: string, flag: string): Promise<Outcome> {
  const fix = `run as root, mount it read-write, or set ${flag}`;
  try {
    const nearest = await nearestExisting(folder);
    if (!(await stat(nearest)).isDirectory())
      return failed(`${nearest} is not a folder`, `move it away, or set ${flag}`);
    await access(nearest, constants.W_OK);
    return ok(`${folder} can be written`);
  } catch (error) {
    return failed(`${folder} cannot be written (${codeOf(error) ?? messageOf(error)})`, fix);
  }
}

export async function checkLinkerHook(stateDir: string, procRoot: string): Promise<Outcome> {
  const folder = await nearestExisting(join(stateDir, 'gpu/hooks'));
  if ((await mountOptionsOf(folder, procRoot)).includes('noexec')) {
    return warning(
      `${stateDir} is mounted noexec, so an image's own libcuda may hide the driver's`,
      'set --state-dir to a folder in which programs may run',
    );
  }
  const limits = join(stateDir, 'gpu/limits');
  const tokens = (await readdir(limits).catch(ignoring('ENOENT', 'ENOTDIR'))) ?? [];
  const reasons = await Promise.all(
    tokens.map((token) =>
      readFile(join(limits, token, LINKER_ERROR_FILE), 'utf8').catch(ignoring('ENOENT', 'ENOTDIR')),
    ),
  );
  const errors = reasons.flatMap((reason) => reason?.trim() ?? []);
  if (errors.length === 0) return ok('it has failed for no container');
  return warning(
    `it failed for ${errors.length} of ${tokens.length} containers: ${[...new Set(errors)].join('; ')}`,
    `those have /etc/kube-ration/${LINKER_ERROR_FILE}; run ldconfig when building their images`,
  );
}

/** With its links resolved. */
async function nearestExisting(path: string): Promise<string> {
  return (await realpath(path).catch(ignoring('ENOENT', 'ENOTDIR'))) ?? nearestExisting(dirname(path));
}
