// `npm run lint`: Prettier and ESLint side by side, each on what has changed.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { cacheFolder, digest, listFiles, ROOT } from './checkout.js';

const code = listFiles().filter((file) => /\.([cm]?[jt]s|json)$/.test(file) && !file.startsWith('dist/'));
const caching = (location) => ['--cache', '--cache-strategy=content', `--cache-location=${location}`];

/**
 * ESLint checks a file again only when that file changes, but a rule may depend on others, as the typed ones do.
 * So each cache is named for the content of `dependencies`, and is dropped when one of them changes.
 */
function eslint(name, dependencies, args) {
  const [folder, key] = [cacheFolder(`eslint-${name}`), digest(dependencies)];
  for (const file of readdirSync(folder)) if (file !== key) rmSync(join(folder, file), { force: true });
  return ['eslint', ...caching(join(folder, key)), ...args];
}

async function passes([program, ...args]) {
  const child = spawn(join(ROOT, 'node_modules/.bin', program), args, { cwd: ROOT, stdio: 'inherit' });
  const [status] = await once(child, 'exit');
  return status === 0;
}

// Tests have no types, so only the linter's own settings bear on them.
const commands = [
  eslint(
    'source',
    code.filter((file) => !/^test\/.*\.ts$/.test(file)),
    ['--ignore-pattern=test/', '.'],
  ),
  eslint(
    'test',
    code.filter((file) => !file.endsWith('.ts')),
    ['test'],
  ),
  ['prettier', ...caching(join(cacheFolder('prettier'), 'files')), '--check', '--log-level=warn', '.'],
];
process.exitCode = (await Promise.all(commands.map(passes))).every(Boolean) ? 0 : 1;
