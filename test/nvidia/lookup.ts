import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { cc } from '../cc.ts';
import { outputOf } from '../lab/command.ts';
import { attemptHarmlessly, suiteFolder } from './drivers.ts';

let program;

/** Runs lookup.c with the libraries in `folder`, and gives the words of each distinct line. */
async function lookUp(folder, args, names) {
  program ??= cc(join(suiteFolder(), 'lookup'), [new URL('lookup.c', import.meta.url), '-ldl']);
  const argv = [await program, ...args];
  const options = { input: names.join('\n'), env: { LD_LIBRARY_PATH: folder } };
  const lines = outputOf(argv, await attemptHarmlessly(argv, options)).match(/.+/g) ?? [];
  return [...new Set(lines)].map((line) => line.split(' '));
}

/** For each name, the file in which `dlsym` finds it, or `-`. */
export async function filesByDlsym(folder, library, names, { deep = false } = {}) {
  return Object.fromEntries(await lookUp(folder, ['dlsym', library, ...(deep ? ['deep'] : [])], names));
}

/** Each distinct answer of `cuGetProcAddress` in a share. It may know names that the driver does not export. */
export async function procAddresses({ installation, share }) {
  const text = readFileSync(installation.libraries.get('libcuda.so.1'), 'latin1');
  const names = [...new Set(text.match(/cu[A-Z][A-Za-z\d]{1,100}(?=[\0_])/g))];
  const answers = await lookUp(share, ['proc-address', 'libcuda.so.1'], names);
  return answers.map(([name, symbol, file, given]) => ({ name, symbol, file, given }));
}
