import { execFile } from 'node:child_process';
import { mkdir, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { codeOf, messageOf } from '../../shared/service/ration-error.js';

/** The load's name among the built files. */
export const LOAD_PROGRAM = 'verify-load';

const FLAGS = ['-std=c11', '-O2', '-Wall', '-Wextra', '-Werror', '-D_GNU_SOURCE'];

/** Builds the load from the C files in `sources` into `dir`. It needs `cc`, and neither a driver nor the CUDA toolkit. */
export async function buildLoad(dir: string, sources: string): Promise<void> {
  const files = (await readdir(sources)).filter((name) => name.endsWith('.c'));
  const next = join(dir, `.${LOAD_PROGRAM}-${process.pid}`);
  await mkdir(dir, { recursive: true });
  try {
    await promisify(execFile)('cc', [
      ...FLAGS,
      '-o',
      next,
      ...files.map((name) => join(sources, name)),
      '-ldl',
    ]);
  } catch (cause) {
    const reason = codeOf(cause) === 'ENOENT' ? 'there is no `cc`; install a C compiler' : messageOf(cause);
    throw new Error(`cannot build the load of \`ration verify\`: ${reason}`, { cause });
  }
  await rename(next, join(dir, LOAD_PROGRAM));
}
