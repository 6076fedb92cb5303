import { join } from 'node:path';
import { attempt, systemPath, which } from './command.ts';
import { condaPackages } from './conda.ts';
import { debianPackages, distribution, libraryPath } from './debian.ts';

/** The lab's programs are neither on PATH nor to be had from a package source. */
export class ProgramsUnavailableError extends Error {
  name = 'ProgramsUnavailableError';
}

const FOLDERS = ['bin', 'usr/bin', 'usr/sbin', 'usr/lib/cni'];

async function isAtLeast(program, major, minor) {
  const { stdout } = await attempt([program, '--version']);
  const [, foundMajor, foundMinor] = (/(\d+)\.(\d+)/.exec(stdout) ?? []).map(Number);
  return foundMajor > major || (foundMajor === major && foundMinor >= minor);
}

const basics = (signal) =>
  debianPackages(
    'basics',
    { packages: ['runc', 'etcd-server', 'containernetworking-plugins', 'busybox-static'] },
    signal,
  );

export const KUBERNETES_PROGRAMS = [
  'kubelet',
  'kube-apiserver',
  'kube-controller-manager',
  'kube-scheduler',
  'kubectl',
];
export const CONTAINERD_PROGRAMS = ['containerd', 'containerd-shim-runc-v2', 'ctr'];

/** Installs a release of Kubernetes, such as `1.34`, and gives its folder. */
export const installKubernetes = (release, signal) =>
  condaPackages(
    `kubernetes-${release}`,
    ['server', 'node', 'client'].map((part) => `kubernetes-${part}=${release}`),
    signal,
  );

/** Installs the containerd of a Debian suite, by default this machine's, and gives its folder. */
export const installContainerd = (suite, signal) =>
  debianPackages('containerd', { suite, packages: ['containerd'] }, signal);

/** Programs that must come from one place, as their versions belong together. */
const KITS = [
  {
    names: KUBERNETES_PROGRAMS,
    fits: async (found) =>
      (await isAtLeast(found.kubelet, 1, 31)) && (await isAtLeast(found['kube-apiserver'], 1, 31)),
    install: (signal) => installKubernetes('1.34', signal),
  },
  {
    names: CONTAINERD_PROGRAMS,
    fits: (found) => isAtLeast(found.containerd, 1, 7),
    install(signal) {
      // Debian 12 has containerd 1.6, without CDI or NRI. The next release's build runs there too.
      const { id, version } = distribution();
      return installContainerd(id === 'debian' && version < 13 ? 'trixie' : undefined, signal);
    },
  },
  { names: ['runc'], fits: (found) => isAtLeast(found.runc, 1, 1), install: basics },
  { names: ['etcd'], fits: (found) => isAtLeast(found.etcd, 3, 4), install: basics },
  { names: ['ptp', 'host-local', 'loopback'], alsoIn: ['/opt/cni/bin', '/usr/lib/cni'], install: basics },
  {
    names: ['busybox'],
    // It is all there is in the pods' image, so it must be static.
    fits: async (found) => (await attempt(['ldd', found.busybox])).status !== 0,
    install: basics,
  },
];

function locate(names, path) {
  const found = Object.fromEntries(names.map((name) => [name, which(name, path)]));
  return Object.values(found).every(Boolean) ? found : undefined;
}

/** The programs `names` of an installed folder, as `{ name: path }`, or undefined if one is missing. */
export const programsIn = (root, names) => locate(names, FOLDERS.map((dir) => join(root, dir)).join(':'));

/** Finds a kit on PATH, else installs it. Gives `{ programs: { name: path }, root }`; no root if on PATH. */
export async function obtain({ names, alsoIn = [], fits = async () => true, install }, signal) {
  const present = locate(names, [systemPath(), ...alsoIn].join(':'));
  if (present && (await fits(present))) return { programs: present };
  try {
    const root = await install(signal);
    const programs = programsIn(root, names);
    if (!programs || !(await fits(programs)))
      throw new Error(`what ${root} holds is too old or does not run`);
    return { programs, root };
  } catch (cause) {
    signal?.throwIfAborted();
    throw new ProgramsUnavailableError(
      `cannot obtain ${names.join(', ')}: no fit version is on PATH, and ${cause.message}`,
      { cause },
    );
  }
}

/** Every program of the node, as `{ name: path }`. */
export async function nodePrograms(signal) {
  const programs = {};
  for (const kit of KITS) Object.assign(programs, (await obtain(kit, signal)).programs);
  return programs;
}

/** A program that needs shared libraries: its `path`, the `env` that finds them, and `root` if installed. */
export async function linkedProgram(name, packages, signal) {
  const install = () => debianPackages(name, { packages, dependencies: 'missing' }, signal);
  const { programs, root } = await obtain({ names: [name], install }, signal);
  return { path: programs[name], root, env: root ? { LD_LIBRARY_PATH: libraryPath(root) } : {} };
}
