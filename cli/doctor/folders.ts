import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { loadDiagnostics } from '../../device-plugin/index.js';
import { hostMayExecute } from '../../shared/node/host-exec.js';
import { ignoring } from '../../shared/service/index.js';
import { whyUnwritable } from '../../shared/service/writable-folder.js';
import { failed, ok, type Outcome, warning } from './finding.js';

const { LINKER_ERROR_FILE } = await loadDiagnostics();

export async function checkWritable(folder: string, flag: string): Promise<Outcome> {
  const problem = await whyUnwritable(folder, flag);
  return problem ? failed(problem.detail, problem.fix) : ok(`${folder} can be written`);
}

export async function checkLinkerHook(stateDir: string, procRoot: string): Promise<Outcome> {
  const { value: mayExecute, evidence } = await hostMayExecute(join(stateDir, 'gpu/hooks'), procRoot);
  if (mayExecute === false) {
    return warning(
      `the host may run nothing from ${stateDir}, so an image's own libcuda may hide the driver's: ${evidence}`,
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
  if (errors.length === 0) return ok(`it has failed for no container; ${evidence}`);
  return warning(
    `it failed for ${errors.length} of ${tokens.length} containers: ${[...new Set(errors)].join('; ')}`,
    `those have /etc/kube-ration/${LINKER_ERROR_FILE}; run ldconfig when building their images`,
  );
}
