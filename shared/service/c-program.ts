import { execFile } from 'node:child_process';
import { mkdir, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { codeOf, messageOf } from './ration-error.js';

const FLAGS = ['-std=c11', '-O2', '-Wall', '-Wextra', '-Werror', '-D_GNU_SOURCE'];

/** Builds the program `name` into `dir`, from the C files in `sources`. It needs `cc` and the C library alone. */
export async function buildCProgram(dir: string, name: string, sources: string): Promise<void> {
  const files = (await readdir(sources)).filter((file) => file.endsWith('.c'));
  const next = join(dir, `.${name}-${process.pid}`);
  await mkdir(dir, { recursive: true });
  try {
    await promisify(execFile)('cc', [
      ...FLAGS,
      '-o',
      next,
      ...files.map((file) => join(sources, file)),
      '-ldl',
    ]);
  } catch (cause) {
    const reason = codeOf(cause) === 'ENOENT' ? 'there is no `cc`; install a C compiler' : messageOf(cause);
    throw new Error(`cannot build ${name}: ${reason}`, { cause });
  }
  await rename(next, join(dir, name));
}
