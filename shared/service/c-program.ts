import { execFile } from 'node:child_process';
import { mkdir, readdir, rename } from 'node:fs/promises';
import { isAbsolute, join } from 'node:path';
import { promisify } from 'node:util';
import { codeOf, messageOf } from './ration-error.js';

const FLAGS = ['-std=c11', '-O2', '-Wall', '-Wextra', '-Werror', '-D_GNU_SOURCE'];

export interface CProgram {
  /** The folder with its C files. */
  readonly sources: string;
  readonly flags?: readonly string[];
  /** Whether to link the C library in. A machine that lacks its static form gets a program that runs only there. */
  readonly isStatic?: boolean;
}

const cc = async (args: readonly string[]): Promise<string> => (await promisify(execFile)('cc', args)).stdout;

/** Builds the program `name` into `dir`. It needs `cc` and the C library alone. */
export async function buildCProgram(
  dir: string,
  name: string,
  { sources, flags = [], isStatic }: CProgram,
): Promise<void> {
  const files = (await readdir(sources)).filter((file) => file.endsWith('.c'));
  const next = join(dir, `.${name}-${process.pid}`);
  await mkdir(dir, { recursive: true });
  try {
    // `cc` gives a name that it cannot find back as it is.
    const linking =
      isStatic && isAbsolute(await cc(['-print-file-name=libc.a'])) ? ['-static', '-s'] : ['-ldl'];
    await cc([...FLAGS, ...flags, '-o', next, ...files.map((file) => join(sources, file)), ...linking]);
  } catch (cause) {
    const reason = codeOf(cause) === 'ENOENT' ? 'there is no `cc`; install a C compiler' : messageOf(cause);
    throw new Error(`cannot build ${name}: ${reason}`, { cause });
  }
  await rename(next, join(dir, name));
}
