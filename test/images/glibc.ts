import { copyFileSync, existsSync, mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { cc } from '../cc.ts';
import { packImage } from '../lab/archive.ts';
import { cached } from '../lab/cache.ts';
import { run } from '../lab/command.ts';
import { condaPackages } from '../lab/conda.ts';
import { debianPackages } from '../lab/debian.ts';
import { nodePrograms } from '../lab/programs.ts';
import { writeTree } from '../scratch.ts';

const ARM = process.arch === 'arm64';
/** Raise it when the images change, so that a cache does not keep the old ones. */
const REVISION = 2;
const PATH = 'PATH=/usr/sbin:/usr/bin:/busybox';
const MERGED = ['bin', 'sbin', 'lib', 'lib64'];

export const LOADER = ARM ? '/lib/ld-linux-aarch64.so.1' : '/lib64/ld-linux-x86-64.so.2';
/** The image's own libcuda, which has no functions. */
export const COMPAT_LIBCUDA = '/usr/local/cuda/compat/libcuda.so.1';
/** The first needs the second, which only the image's cache leads to. */
export const APP_LIBRARIES = ['/opt/app/libapp.so', '/opt/app/lib/libcached.so.1'];

/** glibc 2.28 from the RPMs of an Enterprise Linux 8, the C library of UBI 8, as conda-forge repackages them. */
async function el8Sysroot() {
  const prefix = await condaPackages('sysroot-2.28', [`sysroot_linux-${ARM ? 'aarch64' : '64'}=2.28`]);
  return join(prefix, `${ARM ? 'aarch64' : 'x86_64'}-conda-linux-gnu/sysroot`);
}

/** Flags with which `cc` builds what runs in every image here. */
export async function portableFlags() {
  const sysroot = await el8Sysroot();
  return [`--sysroot=${sysroot}`, `-B${sysroot}/usr/lib64`, `-L${sysroot}/usr/lib64`, `-L${sysroot}/lib64`];
}

/** The packages of this machine's distribution, which is Debian or Ubuntu. */
async function addDebian(root) {
  const packages = await debianPackages('glibc', { packages: ['libc-bin', 'binutils'], dependencies: 'all' });
  for (const dir of ['etc', ...MERGED.flatMap((dir) => [dir, `usr/${dir}`])])
    if (existsSync(join(packages, dir))) await run(['cp', '-a', `${packages}/${dir}/.`, join(root, dir)]);
}

async function addEl8(root) {
  const sysroot = await el8Sysroot();
  for (const library of [basename(LOADER), 'libc.so.6', 'libdl.so.2', 'libpthread.so.0']) {
    const file = library.replace(/(-linux.*|\.so.*)/, '-2.28.so');
    copyFileSync(join(sysroot, 'lib64', library), join(root, 'usr/lib64', file));
    symlinkSync(file, join(root, 'usr/lib64', library));
  }
  if (ARM) symlinkSync(`../lib64/${basename(LOADER)}`, join(root, LOADER));
  copyFileSync(join(sysroot, 'sbin/ldconfig'), join(root, 'usr/sbin/ldconfig'));
  writeTree(root, { 'etc/ld.so.conf': 'include ld.so.conf.d/*.conf\n' });
}

/** What a CUDA image adds to its base, and a shell. */
async function addApplication(root) {
  const library = (path, ...needs) => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    const linking = ['-shared', '-nostdlib', `-Wl,-soname,${basename(path)},--no-as-needed`];
    return cc(join(root, path), [...linking, ...needs, '-xc', '/dev/null']);
  };
  const [app, needed] = APP_LIBRARIES;
  await library(COMPAT_LIBCUDA);
  await library(app, await library(needed));
  writeTree(root, { 'etc/ld.so.conf.d/00-cuda.conf': `${dirname(COMPAT_LIBCUDA)}\n${dirname(needed)}\n` });

  const { busybox } = await nodePrograms();
  copyFileSync(busybox, join(root, 'busybox/busybox'));
  for (const applet of ['sh', 'sleep', 'env', 'ls', 'cat', 'touch', 'id'])
    symlinkSync('busybox', join(root, 'busybox', applet));
}

function image(name, addBase) {
  const tag = `lab.test/${name}:${REVISION}`;
  const build = async (entry, work) => {
    const root = join(work, 'root');
    for (const dir of ['busybox', 'etc', ...MERGED.map((dir) => `usr/${dir}`)])
      mkdirSync(join(root, dir), { recursive: true });
    for (const dir of MERGED) symlinkSync(`usr/${dir}`, join(root, dir));
    await addBase(root);
    await addApplication(root);
    // Its own, since the cache's format depends on the release. Ubuntu's `ldconfig` is a script.
    const ldconfig = ['ldconfig.real', 'ldconfig']
      .map((file) => join(root, 'usr/sbin', file))
      .find(existsSync);
    if (basename(ldconfig) !== 'ldconfig') copyFileSync(ldconfig, join(root, 'usr/sbin/ldconfig'));
    await run([ldconfig, '-r', root]);
    await packImage(work, tag, join(entry, 'image.tar'), { Env: [PATH] });
  };
  /** Builds the archive unless it is cached, which needs the network that the lab lacks. */
  const archive = async () => join(await cached(`image-${name}-${REVISION}`, build), 'image.tar');
  const importFile = (lab, file) => lab.run(['ctr', '--namespace=k8s.io', 'images', 'import', file]);
  const load = async (lab) => importFile(lab, await archive());
  /** Loads this image as `change(root)` leaves it, with the variables `env`, and gives the new one's tag. */
  const derive = async (lab, variant, change, env = []) => {
    const [work, newTag] = [join(lab.scratch, `image-${variant}`), `lab.test/${name}-${variant}:1`];
    mkdirSync(join(work, 'root'), { recursive: true });
    await run(['tar', '-xf', await archive(), 'layer.tar'], { cwd: work });
    await run(['tar', '-xf', 'layer.tar', '-C', 'root'], { cwd: work });
    await change(join(work, 'root'));
    await packImage(work, newTag, join(work, 'image.tar'), { Env: [PATH, ...env] });
    await importFile(lab, join(work, 'image.tar'));
    rmSync(work, { recursive: true });
    return newTag;
  };
  return { tag, archive, load, derive };
}

export const DEBIAN_IMAGE = image('debian', addDebian);
export const EL8_IMAGE = image('el8', addEl8);
