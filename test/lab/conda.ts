import { copyFileSync, existsSync, renameSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { cached, cacheDir } from './cache.ts';
import { dyingWithUs, run, which } from './command.ts';
import { progress } from './progress.ts';

/** Installs conda-forge packages as the cache entry `name`, and gives its folder. */
export const condaPackages = (name, specs, signal) => installed(name, specs, signal);

/** The same, without what they depend on. */
export const condaPackagesAlone = (name, specs, signal) => installed(name, ['--no-deps', ...specs], signal);

function installed(name, request, signal) {
  const install = async (entry, work) => {
    if (!which('micromamba'))
      throw new Error('micromamba, which fetches them from conda-forge, is not on PATH');
    progress(`installing ${name} from conda-forge`);
    // micromamba lists each prefix in the home folder, so it gets another, with the user's settings.
    for (const file of ['.condarc', '.mambarc'])
      if (existsSync(join(homedir(), file))) copyFileSync(join(homedir(), file), join(work, file));
    const prefix = join(work, 'prefix');
    // Some programs have the path of their libraries written into them, which must be the finished entry's.
    const place = ['--prefix', prefix, '--relocate-prefix', join(cacheDir(), name)];
    const create = ['micromamba', 'create', '--quiet', '--yes', ...place];
    await run(dyingWithUs([...create, '--override-channels', '--channel', 'conda-forge', ...request]), {
      signal,
      env: {
        HOME: work,
        MAMBA_ROOT_PREFIX: join(work, 'root'),
        CONDA_PKGS_DIRS: join(work, 'packages'),
        XDG_CACHE_HOME: work,
      },
    });
    renameSync(prefix, entry);
  };
  return cached(name, install, signal);
}
