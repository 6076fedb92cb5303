import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { cachedBuild } from './build-cache.ts';
import { run } from './lab/command.ts';

const STRICT = ['-std=c11', '-O1', '-Wall', '-Wextra', '-Werror', '-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64'];

/** Compiles and links, and gives `output`. An argument may be the URL of a source file. */
export async function cc(output, args) {
  await run([
    'cc',
    ...STRICT,
    '-o',
    output,
    ...args.map((arg) => (arg instanceof URL ? fileURLToPath(arg) : arg)),
  ]);
  chmodSync(output, 0o755);
  return output;
}

/** Compiles once for all runs, and gives the file in the cache. `flags` must name no file that can change. */
export async function cachedCc(sources, flags = []) {
  const build = (folder) => cc(join(folder, 'output'), [...sources, ...flags]);
  return join(await cachedBuild({ sources, flags: [...STRICT, ...flags] }, build), 'output');
}
