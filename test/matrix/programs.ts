// The programs that differ between rows. They never come from PATH, so that a row means the same on every machine.
import { condaPackages } from '../lab/conda.ts';
import { debianPackages } from '../lab/debian.ts';
import {
  CONTAINERD_PROGRAMS,
  installContainerd,
  installKubernetes,
  KUBERNETES_PROGRAMS,
  programsIn,
} from '../lab/programs.ts';

/** The Debian suite that has each release. Both builds run on Debian 12. */
const CONTAINERD_SUITES = { 'containerd 1.7': 'trixie', 'containerd 2': 'forky' };
const OCI_RUNTIMES = {
  'runc 1.1': () => debianPackages('runc', { suite: 'bookworm', packages: ['runc'] }),
  'runc 1.4': () => condaPackages('runc-1.4', ['runc=1.4']),
  'crun 1.27': () => condaPackages('crun-1.27', ['crun=1.27']),
};

export const ociProgram = (row) => row.ociRuntime.split(' ')[0];

/** Installs a row's programs, and gives them as `{ name: path }`. */
export async function rowPrograms(row) {
  const kubernetes = programsIn(await installKubernetes(row.kubernetes), KUBERNETES_PROGRAMS);
  // The VM has its own runtimes.
  if (row.vm) return kubernetes;
  return {
    ...kubernetes,
    ...programsIn(await installContainerd(CONTAINERD_SUITES[row.runtime]), CONTAINERD_PROGRAMS),
    ...programsIn(await OCI_RUNTIMES[row.ociRuntime](), [ociProgram(row)]),
  };
}
