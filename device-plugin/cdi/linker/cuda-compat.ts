import { basename, join } from 'node:path';
import type { ElfExports } from './elf-exports.js';
import { linkLibrary } from './link-library.js';
import { COMPAT_FOLDER, LIBCUDA } from '../../native/stand-ins.js';
import type { ContainerRoot } from './container-root.js';
import { CUDA_LIBRARY, type DriverCopy, stemOf } from './driver-copies.js';
import { type Libraries, DRIVER_FOLDER } from './driver-entries.js';
import { checkForwardCompatible, compareVersions, type Hardware } from './forward-compatibility.js';
import { printable } from './printable.js';

/** Tells the container's user which copy is in use, and why each other one is not. */
const REPORT = `${DRIVER_FOLDER}/cuda-compat.txt`;
const LINK_LIBRARY = `${COMPAT_FOLDER}/link-library`;
const ALIASES = [LIBCUDA.stem, LIBCUDA.soname];

export interface CompatOptions extends Hardware {
  /** Whether the node's libcuda is behind the stand-in, as the image's must then be too. */
  readonly standIn: boolean;
}

interface Compat {
  readonly copy: DriverCopy;
  readonly version: string;
  readonly exported: ElfExports;
}

/**
 * Chooses between the node's libcuda and the image's `copies`, and makes the names in every copy lead to that
 * choice, so that it does not matter which folder the loader comes to first. Gives the container's libraries.
 */
export async function chooseLibcuda(
  root: ContainerRoot,
  copies: readonly DriverCopy[],
  ofNode: Libraries,
  options: CompatOptions,
): Promise<Libraries> {
  if (copies.length === 0) return ofNode;
  const { compat, report } = await newestUsable(root, copies, options);
  const ofImage = compat ? librariesOf(root, compat) : new Map<string, string>();
  const libraries = new Map([...ofNode, ...ofImage]);
  if (compat && options.standIn) {
    for (const [name, file] of ofImage) {
      if (name === LIBCUDA.soname) root.link(`${COMPAT_FOLDER}/${LIBCUDA.real}`, file);
      else if (!isLibcuda(name)) root.link(`${COMPAT_FOLDER}/${name}`, file);
    }
    // The node's link library lacks the newer functions.
    root.write(LINK_LIBRARY, linkLibrary(compat.exported, LIBCUDA));
    for (const name of libraries.keys()) if (isLibcuda(name)) libraries.set(name, LINK_LIBRARY);
  }
  const inUse = new Set(ofImage.values());
  for (const copy of copies) redirect(root, copy, libraries, inUse);
  root.write(REPORT, report.map((line) => `${line}\n`).join(''));
  return libraries;
}

async function newestUsable(
  root: ContainerRoot,
  copies: readonly DriverCopy[],
  hardware: Hardware,
): Promise<{ compat: Compat | undefined; report: string[] }> {
  const candidates = copies
    .flatMap((copy) => copy.versions.map((version) => ({ copy, version })))
    .sort((a, b) => compareVersions(b.version, a.version));
  const report = copies
    .filter(({ versions }) => versions.length === 0)
    .map(({ folder }) => printable(`not using ${folder}/${LIBCUDA.soname}: its name has no version`));
  let compat: Compat | undefined;
  for (const { copy, version } of candidates) {
    const path = join(copy.folder, `${LIBCUDA.stem}.${version}`);
    try {
      if (compat) throw new Error('another is at least as new');
      compat = {
        copy,
        version,
        exported: await checkForwardCompatible(root.fileOnNode(path), version, hardware),
      };
      report.unshift(printable(`using ${path}`));
    } catch (error) {
      report.push(printable(`not using ${path}: ${printable(error)}`));
    }
  }
  return { compat, report };
}

function librariesOf(root: ContainerRoot, { copy: { folder, names }, version }: Compat): Map<string, string> {
  const libraries = new Map<string, string>();
  for (const name of new Set([...ALIASES, ...names.filter((each) => CUDA_LIBRARY.test(each))])) {
    const versioned = `${stemOf(name)}.${version}`;
    const file = root.realPath(join(folder, names.includes(versioned) ? versioned : name));
    if (file === undefined) continue;
    // An image's link from /usr/lib to a file makes the runtime mount the node's library on that file. A file
    // that has one of libcuda's common names is about to be replaced.
    const isLost = root.isCovered(file) || ALIASES.includes(basename(file));
    const kept = isLost ? `${COMPAT_FOLDER}/kept-${basename(file)}` : file;
    if (isLost) root.hardLink(kept, file);
    libraries.set(name, kept);
  }
  return libraries;
}

/** Leaves in the copy only files that are `inUse`, and ways to `libraries`. */
function redirect(
  root: ContainerRoot,
  copy: DriverCopy,
  libraries: Libraries,
  inUse: ReadonlySet<string>,
): void {
  for (const name of new Set([LIBCUDA.soname, ...copy.names])) {
    const path = join(copy.folder, name);
    const target = libraries.get(name);
    // To replace a mount point would undo its mount.
    if (inUse.has(path) || root.isCovered(path)) continue;
    if (target === undefined) root.remove(path);
    // ldconfig would point a symbolic link back at the real library beside it.
    else if (target === LINK_LIBRARY) root.hardLink(path, target);
    else root.link(path, target);
  }
}

function isLibcuda(name: string): boolean {
  return stemOf(name) === LIBCUDA.stem;
}
