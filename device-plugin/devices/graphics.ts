import { basename, dirname, join } from 'node:path';
import type { DriverTree } from '../../shared/node/driver-libraries-tree.js';
import type { DriverLocation } from '../../shared/node/driver-libraries.js';
import { readBounded } from '../../shared/service/bounded-read.js';
import { ignoring } from '../../shared/service/index.js';

/** Below the driver's root. GKE's installer uses the last two. */
const DATA_FOLDERS = ['etc', 'usr/local/share', 'usr/share', 'share', '.'];
/** The folders in which loaders look for manifests, each with the one that holds it in a container. */
const MANIFEST_FOLDERS = {
  'OpenCL/vendors': '/etc',
  'vulkan/icd.d': '/etc',
  'vulkan/implicit_layer.d': '/etc',
  'glvnd/egl_vendor.d': '/usr/share',
  'egl/egl_external_platform.d': '/usr/share',
};
/** Red Hat adds the processor to the name, and has one for i686 too. */
const MANIFEST = /^(?:\d+_)?nvidia\w*(?:\.x86_64|\.aarch64)?\.(?:json|icd)$/;
const MAX_MANIFEST_BYTES = 2 ** 16;
/** A library's path in a manifest: a JSON value, or all that an OpenCL one holds. */
const LIBRARY_PATH = /(?<="library_path"\s*:\s*")[^"]+|^[^\s{]+(?=\s*$)/g;
const OPTIX_WEIGHTS = 'nvoptix.bin';

const icd = (fields: object): string => `${JSON.stringify({ file_format_version: '1.0.0', ICD: fields })}\n`;
/** For a node that shows no manifest in their folder. NVIDIA's installer puts two in /etc, which a pod does not see. */
const DEFAULT_MANIFESTS = {
  '/etc/OpenCL/vendors/nvidia.icd': 'libnvidia-opencl.so.1\n',
  '/etc/vulkan/icd.d/nvidia_icd.json': icd({ library_path: 'libGLX_nvidia.so.0', api_version: '1.3.0' }),
  '/usr/share/glvnd/egl_vendor.d/10_nvidia.json': icd({ library_path: 'libEGL_nvidia.so.0' }),
};

/** These files are optional, so one that cannot be read must not cost the node its GPUs. */
const orAbsent = ignoring('ENOENT', 'ENOTDIR', 'EACCES', 'ELOOP', 'invalid');

/** A file of the node, or one that must be written first. */
export type DataFile = { readonly hostPath: string } | { readonly content: string };

/**
 * The files through which OpenCL, Vulkan, EGL and OptiX find the driver, by their paths in a container.
 * A manifest is left out if its library is not among `libraries`.
 */
export async function readGraphicsFiles(
  { tree, libraryFolders }: DriverLocation,
  libraries: ReadonlyMap<string, string>,
): Promise<Map<string, DataFile>> {
  const dataFolders = DATA_FOLDERS.map((folder) => join(tree.own.root, folder));
  const isUsable = (manifest: string): boolean =>
    manifest.match(LIBRARY_PATH)?.every((path) => libraries.has(basename(path))) ?? false;

  const files = new Map<string, DataFile>();
  for (const [folder, parent] of Object.entries(MANIFEST_FOLDERS)) {
    const folders = dataFolders.map((each) => join(each, folder));
    for (const { name, hostPath } of await manifestsIn(tree, folders)) {
      const path = join(parent, folder, name);
      const bytes = await readBounded(tree.own.view + hostPath, MAX_MANIFEST_BYTES).catch(orAbsent);
      const manifest = bytes?.toString() ?? '';
      if (files.has(path) || !isUsable(manifest)) continue;
      // A container has the libraries in other folders than the node.
      const content = manifest.replace(LIBRARY_PATH, (library) => basename(library));
      files.set(path, content === manifest ? { hostPath } : { content });
    }
  }
  for (const [path, content] of Object.entries(DEFAULT_MANIFESTS)) {
    const isFound = [...files.keys()].some((other) => dirname(other) === dirname(path));
    if (!isFound && isUsable(content)) files.set(path, { content });
  }

  // Debian keeps each driver's own beside its libraries.
  const weightFolders = [...libraryFolders, ...dataFolders.map((folder) => join(folder, 'nvidia'))];
  for (const folder of weightFolders) {
    const hostPath = await tree.file(join(folder, OPTIX_WEIGHTS));
    if (hostPath !== undefined) return files.set(`/usr/share/nvidia/${OPTIX_WEIGHTS}`, { hostPath });
  }
  return files;
}

async function manifestsIn(
  tree: DriverTree,
  folders: readonly string[],
): Promise<{ name: string; hostPath: string }[]> {
  const found = [];
  for (const folder of folders) {
    for (const name of (await tree.names(folder)).filter((each) => MANIFEST.test(each))) {
      const hostPath = await tree.file(join(folder, name));
      if (hostPath !== undefined) found.push({ name, hostPath });
    }
  }
  return found;
}
