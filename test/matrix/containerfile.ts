import { join } from 'node:path';
import { RATION_IMAGE } from '../images/ration.ts';
import { dyingWithUs, run } from '../lab/command.ts';
import { condaPackages } from '../lab/conda.ts';
import { debianPackages } from '../lab/debian.ts';
import { claimFootprint } from '../lab/footprint.ts';
import { PRIVATE_FOLDERS, PROJECT_ROOT } from '../lab/layout.ts';
import { NAMESPACES, whyNoLab } from '../lab/prerequisites.ts';
import { progress } from '../lab/progress.ts';
import { writeTree } from '../scratch.ts';
import { baseImage, npmCache } from './base-image.ts';

/** Runs in namespaces of its own, with no network. buildah's storage is in memory, and ends with them. */
const SCRIPT = `
  for dir in ${PRIVATE_FOLDERS.join(' ')}; do mount --no-mtab -t tmpfs tmpfs $dir; done
  cp -a "$NPM_CACHE" /var/lib/npm
  export TMPDIR=/var/lib
  buildah() { "$BUILDAH" --root /var/lib/containers --runroot /run/containers --storage-driver overlay "$@"; }
  buildah --version
  buildah pull --signature-policy policy.json "docker-archive:$BASE"
  # By default it raises both limits, which takes a capability that the machine may withhold.
  buildah build --signature-policy policy.json --pull=never --isolation chroot \\
    --ulimit nofile=4096:4096 --ulimit nproc=4096:4096 \\
    --volume /var/lib/npm:/root/.npm --volume "$PWD/npmrc:/root/.npmrc:ro" \\
    --file "$CONTEXT/Containerfile" --tag "docker-archive:image.tar:$TAG" "$CONTEXT"`;

/** All that the build needs from the network. */
export async function buildInputs() {
  const buildah = join(await condaPackages('buildah-1.43', ['buildah=1.43']), 'bin/buildah');
  // buildah will not start without it, even for a build with no network.
  const netavark = await debianPackages('netavark', { packages: ['netavark'] });
  return {
    buildah,
    helpers: join(netavark, 'usr/lib/podman'),
    base: await baseImage(),
    npm: await npmCache(),
  };
}

/**
 * Builds the Containerfile with buildah, and calls `use` with the image's `archive`, the `builder`'s name and version,
 * and a temporary `folder`. Gives what `use` gives.
 */
export async function withBuiltImage(use) {
  const obstacle = whyNoLab();
  if (obstacle) throw new Error(obstacle);
  const { buildah, helpers, base, npm } = await buildInputs();
  // A lab's folder, so that the next lab removes it if we are killed.
  const { dir: folder, remove } = await claimFootprint();
  try {
    writeTree(folder, {
      'policy.json': JSON.stringify({ default: [{ type: 'insecureAcceptAnything' }] }),
      npmrc: `registry=${npm.registry}\noffline=true\naudit=false\n`,
    });
    progress('building the Containerfile');
    const env = {
      BUILDAH: buildah,
      CONTAINERS_HELPER_BINARY_DIR: helpers,
      BASE: base,
      NPM_CACHE: npm.folder,
      CONTEXT: PROJECT_ROOT,
      TAG: RATION_IMAGE.tag,
    };
    const output = await run(dyingWithUs(['unshare', ...NAMESPACES, '--kill-child', 'sh', '-ec', SCRIPT]), {
      cwd: folder,
      env,
    });
    const [, version] = /^buildah version (\S+)/m.exec(output);
    return await use({ archive: join(folder, 'image.tar'), builder: `buildah ${version}`, folder });
  } finally {
    await remove();
  }
}
