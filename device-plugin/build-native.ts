// The last step of `npm run build`: `build-native.js SOURCES OUTPUT-FOLDER`.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { buildCProgram } from '../shared/service/c-program.js';
import { FREEZE_GUARD_PROGRAM } from '../shared/service/freeze-guard/program.js';
import { codeOf, messageOf } from '../shared/service/ration-error.js';
import { REAL_FOLDER, STAND_INS } from './native/stand-ins.js';
import { LOAD_PROGRAM } from './verify/load-program.js';
import { buildStandIns } from './native/build.js';

const [sources = '', output = ''] = process.argv.slice(2);
const programs = {
  [LOAD_PROGRAM]: join(sources, '../verify/load'),
  [FREEZE_GUARD_PROGRAM]: join(sources, '../../shared/service/freeze-guard'),
};
const changedAt = (path: string): number => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

/** `recipes` are the modules, below this folder, that say how `built` is made from the files in `folder`. */
function isStale(built: readonly string[], folder: string, recipes: readonly string[]): boolean {
  const builtAt = Math.min(...built.map((name) => changedAt(join(output, name))));
  return [
    ...recipes.map((name) => fileURLToPath(new URL(name, import.meta.url))),
    ...readdirSync(folder).map((name) => join(folder, name)),
  ].some((path) => changedAt(path) >= builtAt);
}

// The rest of the package is of use without them, and the agents and `ration verify` say so if they are missing.
if (process.platform !== 'linux') {
  console.error('The stand-in libraries are built only on Linux.');
} else {
  try {
    const sonames = STAND_INS.map(({ soname }) => soname);
    if (isStale(sonames, sources, ['native/build.js', 'native/stand-ins.js'])) {
      await buildStandIns(output, { sources, realFolder: REAL_FOLDER });
    }
    for (const [name, folder] of Object.entries(programs))
      if (isStale([name], folder, ['../shared/service/c-program.js']))
        await buildCProgram(output, name, folder);
  } catch (error) {
    console.error(messageOf(error));
    if (!(error instanceof Error && codeOf(error.cause) === 'ENOENT')) process.exitCode = 1;
  }
}
