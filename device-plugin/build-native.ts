// The last step of `npm run build`: `build-native.js SOURCES OUTPUT-FOLDER`.
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { codeOf, messageOf } from '../shared/service/ration-error.js';
import { REAL_FOLDER, STAND_INS } from './native/stand-ins.js';
import { buildLoad, LOAD_PROGRAM } from './verify/build.js';
import { buildStandIns } from './native/build.js';

const [sources = '', output = ''] = process.argv.slice(2);
const loadSources = join(sources, '../verify/load');
const changedAt = (path: string): number => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

/** `recipes` are the modules, below this folder, that say how `built` is made from the files in `folder`. */
function isStale(built: readonly string[], folder: string, recipes: readonly string[]): boolean {
  const builtAt = Math.min(...built.map((name) => changedAt(join(output, name))));
  return [
    ...recipes.map((name) => fileURLToPath(new URL(name, import.meta.url))),
    ...readdirSync(folder).map((name) => join(folder, name)),
  ].some((path) => changedAt(path) >= builtAt);
}

// The rest of the package is of use without them, and `ration gpu` and `ration verify` say so if they are missing.
if (process.platform !== 'linux') {
  console.error('The stand-in libraries are built only on Linux.');
} else {
  try {
    const sonames = STAND_INS.map(({ soname }) => soname);
    if (isStale(sonames, sources, ['native/build.js', 'native/stand-ins.js'])) {
      await buildStandIns(output, { sources, realFolder: REAL_FOLDER });
    }
    if (isStale([LOAD_PROGRAM], loadSources, ['verify/build.js'])) await buildLoad(output, loadSources);
  } catch (error) {
    console.error(messageOf(error));
    if (!(error instanceof Error && codeOf(error.cause) === 'ENOENT')) process.exitCode = 1;
  }
}
