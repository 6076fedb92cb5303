import { cpSync, mkdirSync, readdirSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { formatLimits } from '../../../device-plugin/enforcement/limits-file.ts';
import { buildStandIns } from '../../../device-plugin/native/build.ts';
import { cachedBuild } from '../../build-cache.ts';

export const SOURCES = fileURLToPath(new URL('../../../device-plugin/native', import.meta.url));

/** Puts a build of the stand-ins into `dir`. `extraSources` are linked into both. */
export async function installStandIns(dir, ccFlags, extraSources = []) {
  const sources = readdirSync(SOURCES)
    .map((name) => join(SOURCES, name))
    .filter((path) => /(\.c|\/build\.ts)$/.test(path));
  const built = await cachedBuild({ sources: [...sources, ...extraSources], flags: ccFlags }, (folder) =>
    buildStandIns(folder, { sources: SOURCES, ccFlags: [...ccFlags, ...extraSources] }),
  );
  mkdirSync(dir, { recursive: true });
  for (const name of readdirSync(built)) cpSync(join(built, name), join(dir, name));
}

/**
 * One GPU under the stand-ins, with no container. They are built to find their share in the working folder,
 * so that a folder is a container. `libcuda` and `nvml` are the driver's files, real or fake.
 */
export async function sharedGpu(dir, { libcuda, nvml, ccFlags = [] }) {
  const libraries = join(dir, 'libraries');
  await installStandIns(libraries, ['-DSHARE_FOLDER="share"', ...ccFlags]);
  symlinkSync(libcuda, join(libraries, 'libcuda.real.so'));
  symlinkSync(nvml, join(libraries, 'libnvidia-ml.real.so'));
  // For `-lcuda` only. A program linked with it asks for libcuda.so.1.
  symlinkSync(libcuda, join(libraries, 'libcuda.so'));
  const pages = join(dir, 'pages');
  mkdirSync(pages);
  let count = 0;

  function container(asked) {
    const name = `container-${count++}`;
    const share = join(dir, name, 'share');
    const page = join(pages, name);
    mkdirSync(share, { recursive: true });
    for (const file of [page, join(share, 'ledger')]) writeFileSync(file, '');
    symlinkSync(page, join(share, 'page'));
    symlinkSync(pages, join(share, 'neighbours'));

    const limits = { contextBytes: 518 * 2 ** 20, unseenBytes: 0, unseenGeneration: 0n, page: name };
    const set = (changes) => {
      Object.assign(limits, changes);
      writeFileSync(
        join(share, 'next'),
        formatLimits({ ...limits, coreLimit: limits.coreLimit ?? limits.core }),
      );
      renameSync(join(share, 'next'), join(share, 'limits'));
    };
    set(asked);
    return { share, page, set, spawnOptions: { cwd: join(dir, name), env: { LD_LIBRARY_PATH: libraries } } };
  }
  return { libraries, container };
}
