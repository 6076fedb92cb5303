import { cpSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buildFakeDriver } from '../fake-driver/build.ts';
import { controlsOf } from '../fake-driver/controls.ts';

/** By list of GPUs and version. Compiling takes longer than most tests, so suites share the result. */
const builds = new Map();

function build(gpus, version) {
  const root = mkdtempSync(join(tmpdir(), 'ration-driver-'));
  process.once('exit', () => rmSync(root, { recursive: true }));
  return buildFakeDriver(root, gpus, { version });
}

/** Call inside `describe`. Gives a function that installs a copy of a fake driver at a path. */
export function useFakeDriver(gpus, version = '580.178.04') {
  const key = `${gpus} ${version}`;
  let built;
  before(async () => {
    if (!builds.has(key)) builds.set(key, build(gpus, version));
    built = await builds.get(key);
  });
  return (root) => {
    cpSync(built.root, root, { recursive: true, verbatimSymlinks: true });
    const moved = (path) => root + path.slice(built.root.length);
    return { ...built, root, nvml: moved(built.nvml), holder: moved(built.holder), ...controlsOf(root) };
  };
}
