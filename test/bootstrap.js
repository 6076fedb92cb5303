// Installs the dependencies if they are missing or stale, and builds if anything has changed. Every npm script
// that a person runs starts here, so that each works alone in a fresh clone. It may import no package.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cacheFolder, digest, listFiles, ROOT } from './checkout.js';

function lockedPackages(file) {
  try {
    return JSON.parse(readFileSync(join(ROOT, file), 'utf8')).packages;
  } catch {
    return {};
  }
}

function npm(...args) {
  const { status } = spawnSync(process.execPath, [process.env.npm_execpath, ...args], {
    cwd: ROOT,
    stdio: ['ignore', process.stderr, process.stderr],
  });
  if (status !== 0) process.exit(status ?? 1);
}

if (!process.env.npm_execpath) {
  console.error('Run this through npm, as in `npm test`.');
  process.exit(2);
}

const installed = lockedPackages('node_modules/.package-lock.json');
const stale = Object.entries(lockedPackages('package-lock.json')).some(
  ([path, { version, optional }]) => path !== '' && !optional && installed[path]?.version !== version,
);
if (stale) {
  console.error('Installing npm packages…');
  npm('ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error');
}

const stamp = join(cacheFolder('build'), 'digest');
const sources = digest(listFiles().filter((file) => !/^(dist|docs|test)\//.test(file)));
const outputs = () => listFiles().filter((file) => file.startsWith('dist/'));
const state = () => `${sources} ${digest(outputs())}`;
if (!existsSync(stamp) || readFileSync(stamp, 'utf8') !== state()) {
  npm('run', '--silent', 'build');
  // Without `cc` the build leaves the stand-ins out and succeeds. The next one may find it.
  if (outputs().some((file) => file.startsWith('dist/native/'))) writeFileSync(stamp, state());
}
