import { basename, dirname, join, resolve } from 'node:path';
import { LIBCUDA } from '../../native/stand-ins.js';
import type { ContainerConfig } from './container-config.js';
import type { ContainerRoot } from './container-root.js';

/** Where NVIDIA's packages and conda-forge's put cuda-compat. A start script may add any of them to the path. */
const USUAL_FOLDERS = ['/usr/local/cuda*/compat*', '/opt/*/cuda-compat', '/opt/*/envs/*/cuda-compat'];
/** Such as CUDA_HOME, NGC's _CUDA_COMPAT_PATH and VLLM_CUDA_COMPATIBILITY_PATH. */
const FOLDER_VARIABLE = /^(?:LD_LIBRARY_PATH|CONDA_PREFIX|(?=\w*CUDA)\w+)=(.*)$/s;
/** NGC's images keep the libraries in lib.real, and link `lib` to it when a shell starts. */
const SUBFOLDERS = ['.', 'lib', 'lib.real', 'compat', 'cuda-compat'];
/** For each source of folders, and each `*`. An image has a handful. */
const MAX_FOLDERS = 256;
/** The kernel's own limit. */
const MAX_PATH = 4096;
/** Each is read, and has a line in the report. */
const MAX_LIBCUDAS = 64;

/** Three digits, since Tegra's libcuda.so.1.1 shares its ending with libraries such as libssl. */
const VERSIONED_LIBCUDA = /^libcuda\.so\.(\d{3,4}(?:\.\d{1,4}){1,2})$/;
/** libcuda and what it loads by name, which must be of its own version. */
export const CUDA_LIBRARY =
  /^lib(?:cuda|cudadebugger|nvidia-(?:ptxjitcompiler|nvvm\d*|gpucomp|tileiras|pkcs11[\w-]*))\.so(?:\.\d+)*$/;

/** A folder of the image that has a libcuda of its own. */
export interface DriverCopy {
  /** It leads through no link. */
  readonly folder: string;
  /** Of each libcuda whose name has one. */
  readonly versions: readonly string[];
  /** All of the folder's entries that belong to the driver. */
  readonly names: readonly string[];
}

/** The copies that the container's loader could come to prefer. `cached` are the paths in its linker cache. */
export function findDriverCopies(
  root: ContainerRoot,
  { env, cwd, mountPoints }: ContainerConfig,
  cached: readonly string[],
): DriverCopy[] {
  const foldersOfLibcuda = (paths: readonly string[]): string[] =>
    paths.filter((path) => basename(path) === LIBCUDA.soname).map(dirname);
  const first = (folders: readonly string[]): string[] =>
    [...new Set(folders)].filter(({ length }) => length <= MAX_PATH).slice(0, MAX_FOLDERS);
  const inVariables = env.flatMap((variable) => FOLDER_VARIABLE.exec(variable)?.[1]?.split(/[:;]/) ?? []);
  const named = first(inVariables).map((path) => resolve('/', cwd.slice(0, MAX_PATH), path));
  const usual = USUAL_FOLDERS.flatMap((pattern) => expand(root, pattern));
  const candidates = [usual, named, foldersOfLibcuda(cached)]
    .flatMap(first)
    .flatMap((folder) => SUBFOLDERS.flatMap((name) => root.realPath(join(folder, name)) ?? []));
  // There the node's driver is mounted over whatever the image has.
  const ours = new Set(foldersOfLibcuda(mountPoints).map((folder) => root.realPath(folder)));
  const copies = [...new Set(candidates)]
    .filter((folder) => !ours.has(folder) && !root.isCovered(folder))
    .flatMap((folder) => copyIn(root, folder) ?? []);
  if (copies.flatMap(({ versions }) => versions).length > MAX_LIBCUDAS)
    throw new Error(`the image has more than ${MAX_LIBCUDAS} copies of libcuda`);
  return copies;
}

function expand(root: ContainerRoot, pattern: string): string[] {
  return pattern.split('/').reduce(
    (folders, part) =>
      folders
        .flatMap((folder) => {
          if (!part.endsWith('*')) return join(folder, part);
          const names = root.list(folder, ({ name }) => name.startsWith(part.slice(0, -1)));
          return names.map((name) => join(folder, name));
        })
        .slice(0, MAX_FOLDERS),
    ['/'],
  );
}

function copyIn(root: ContainerRoot, folder: string): DriverCopy | undefined {
  const files = (wanted: (name: string) => boolean): string[] =>
    root.list(folder, (entry) => !entry.isDirectory() && wanted(entry.name));
  const libcudas = files((name) => name === LIBCUDA.soname || VERSIONED_LIBCUDA.test(name));
  if (libcudas.length === 0) return undefined;
  const versions = libcudas.flatMap((name) => VERSIONED_LIBCUDA.exec(name)?.[1] ?? []);
  // A copy of a whole driver has more, such as NVML and OpenCL.
  const versioned = files((name) => versions.some((version) => name.endsWith(`.so.${version}`)));
  const stems = new Set(versioned.map(stemOf));
  return { folder, versions, names: files((name) => CUDA_LIBRARY.test(name) || stems.has(stemOf(name))) };
}

/** `libcuda.so` for `libcuda.so.1`. */
export function stemOf(name: string): string {
  return name.replace(/(?<=\.so)\.[\d.]*$/, '');
}
