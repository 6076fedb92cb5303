// The Containerfile's base image and npm's packages, made here so that the build needs no registry and no network.
import { createHash } from 'node:crypto';
import { copyFileSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { RATION_IMAGE } from '../images/ration.ts';
import { packImage } from '../lab/archive.ts';
import { cached } from '../lab/cache.ts';
import { dyingWithUs, run, systemPath } from '../lab/command.ts';
import { downloadDebs } from '../lab/debian.ts';
import { PROJECT_ROOT } from '../lab/layout.ts';
import { progress } from '../lab/progress.ts';
import { writeTree } from '../scratch.ts';

/** Raise it when the image changes, so that a cache does not keep the old one. */
const REVISION = 1;
/** Node's own image has all of these. */
const PACKAGES = ['base-files', 'bash', 'dash', 'coreutils', 'libc-bin', 'libstdc++6', 'gcc', 'libc6-dev'];
const NPM_FILES = ['package.json', 'package-lock.json', '.npmrc'];

const read = (file) => readFileSync(join(PROJECT_ROOT, file), 'utf8');

/** An archive of Debian's C compiler and conda-forge's Node, in the releases and under the name that `FROM` gives. */
export async function baseImage() {
  const [, tag, major, suite] = /^FROM (node:(\d+)-(\w+)) /m.exec(read('Containerfile'));
  const build = async (entry, work) => {
    progress(`building a local ${tag}`);
    const root = join(work, 'root');
    for (const deb of await downloadDebs(join(work, 'apt'), {
      suite,
      packages: PACKAGES,
      dependencies: 'all',
    }))
      await run(dyingWithUs(['dpkg', '-x', deb, root]));
    symlinkSync('gcc', join(root, 'usr/bin/cc'));
    writeTree(root, { 'etc/passwd': 'root:x:0:0::/root:/bin/sh\n' });
    mkdirSync(join(root, 'usr/local'), { recursive: true });
    const node = dirname(dirname(await RATION_IMAGE.node()));
    await run(['cp', '-a', join(node, 'bin'), join(node, 'lib'), join(root, 'usr/local')]);
    await packImage(work, tag, join(entry, 'image.tar'), { Env: ['PATH=/usr/local/bin:/usr/bin:/bin'] });
  };
  return join(await cached(`image-node-${major}-${suite}-${REVISION}`, build), 'image.tar');
}

/** A cache from which the base image's `npm ci` works offline: its `folder`, and the `registry` that filled it. */
export async function npmCache() {
  const bin = dirname(await RATION_IMAGE.node());
  const npm = (args, cwd) =>
    run(dyingWithUs([join(bin, 'npm'), ...args]), { cwd, env: { PATH: `${bin}:${systemPath()}` } });
  const registry = (await npm(['config', 'get', 'registry'], PROJECT_ROOT)).trim();
  const fill = async (entry, work) => {
    progress("fetching npm's packages for the image");
    for (const file of NPM_FILES) copyFileSync(join(PROJECT_ROOT, file), join(work, file));
    await npm(['ci', '--include=dev', '--ignore-scripts', '--no-audit', '--no-fund', '--cache', entry], work);
  };
  const digest = createHash('sha256').update(registry).update(read('package-lock.json')).digest('hex');
  return { folder: await cached(`npm-${digest.slice(0, 12)}`, fill), registry };
}
