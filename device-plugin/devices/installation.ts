import { realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { visiblePath } from '../../shared/node/driver-libraries-tree.js';
import type { DriverLocation } from '../../shared/node/driver-libraries.js';
import { ignoring } from '../../shared/service/index.js';
import { type DataFile, readGraphicsFiles } from './graphics.js';
import type { Gpu } from './nvml-messages.js';

/** The driver's compiler for GPUs before Blackwell. No other library that CUDA loads lacks the version in its name. */
const UNVERSIONED = /^libnvidia-nvvm\d+\.so\.\d+$/;
/** EGL's ways to window systems, which have versions of their own. */
const EGL_PLATFORM = /^libnvidia-egl-[a-z\d]+\.so\.1$/;
/** Names that programs and `-l` need, and that a node without development packages may have no link for. */
const ALIASES = {
  'libcuda.so': ['libcuda.so.1', 'libcuda.so'],
  'libnvidia-ml.so': ['libnvidia-ml.so.1', 'libnvidia-ml.so'],
};

const orAbsent = ignoring('ENOENT', 'ENOTDIR');

/** A file or device node of the node, and where a container sees it. */
export interface Exposed {
  readonly hostPath: string;
  readonly containerPath: string;
}

export interface Installation {
  readonly version: string;
  /** The file behind each name by which a program may ask for a library. */
  readonly libraries: ReadonlyMap<string, string>;
  /** The file of each program, by name. */
  readonly programs: ReadonlyMap<string, string>;
  /** The nodes that every GPU container needs. */
  readonly controlDevices: readonly Exposed[];
  /** Each GPU's own node, by UUID. */
  readonly gpuDevices: ReadonlyMap<string, Exposed>;
  /** NVML's brand number of each GPU, by UUID, where it can tell. */
  readonly brands: ReadonlyMap<string, number>;
  /** What OpenCL, Vulkan, EGL and OptiX need besides. No stand-in holds those, so a share gets none of it. */
  readonly graphics: Graphics;
}

export interface Graphics {
  readonly libraries: ReadonlyMap<string, string>;
  /** By their paths in a container. */
  readonly files: ReadonlyMap<string, DataFile>;
  readonly devices: readonly Exposed[];
}

/**
 * Finds what containers need of the driver. Call it after NVML has started, which may create the nodes.
 * `unmanaged` GPUs need have no node, but may have allocations from when they were managed.
 */
export async function readInstallation(
  location: DriverLocation,
  version: string,
  gpus: readonly Gpu[],
  unmanaged: readonly Gpu[] = [],
): Promise<Installation> {
  const dev = await deviceFolder(location);
  const required = async (name: string, fix: string): Promise<Exposed> => {
    const node = await deviceNode(dev, name);
    if (!node) throw new Error(`the device node ${join(dev, name)} is missing; run \`${fix}\` on the node`);
    return node;
  };
  const controlDevices = [
    await required('nvidiactl', 'nvidia-modprobe -c 255'),
    await required('nvidia-uvm', 'nvidia-modprobe -u -c 0'),
    await deviceNode(dev, 'nvidia-uvm-tools'),
  ].filter((node) => node !== undefined);

  const gpuDevices = new Map<string, Exposed>();
  for (const { uuid, minor } of gpus) {
    gpuDevices.set(uuid, await required(`nvidia${minor}`, `nvidia-modprobe -c ${minor}`));
  }
  for (const { uuid, minor } of unmanaged) {
    const node = await deviceNode(dev, `nvidia${minor}`);
    if (node) gpuDevices.set(uuid, node);
  }
  const driverLibraries = await libraries(location, version);
  const platforms = await librariesNamed(location, EGL_PLATFORM);
  return {
    version,
    libraries: driverLibraries,
    programs: new Map(location.smi === undefined ? [] : [['nvidia-smi', location.smi]]),
    controlDevices,
    gpuDevices,
    brands: new Map([...gpus, ...unmanaged].flatMap(({ uuid, brand }) => (brand ? [[uuid, brand]] : []))),
    graphics: {
      libraries: platforms,
      files: await readGraphicsFiles(location, new Map([...driverLibraries, ...platforms])),
      devices: [await deviceNode(dev, 'nvidia-modeset')].filter((node) => node !== undefined),
    },
  };
}

/** Whether all that containers need of an installation, but for their own GPUs, is still there. */
export async function isInPlace({
  libraries,
  programs,
  controlDevices,
  graphics,
}: Installation): Promise<boolean> {
  const paths = [
    ...[libraries, programs, graphics.libraries].flatMap((files) => [...files.values()]),
    ...[...controlDevices, ...graphics.devices, ...graphics.files.values()].flatMap((each) =>
      'hostPath' in each ? each.hostPath : [],
    ),
  ];
  const found = await Promise.allSettled([...new Set(paths)].map((path) => stat(visiblePath(path))));
  return found.every(({ status }) => status === 'fulfilled');
}

async function deviceFolder({ root, deviceRoots }: DriverLocation): Promise<string> {
  for (const folder of deviceRoots.map((path) => join(path, 'dev'))) {
    if (await deviceNode(folder, 'nvidiactl')) return folder;
  }
  return join(root, 'dev');
}

async function deviceNode(folder: string, name: string): Promise<Exposed | undefined> {
  // A runtime does not follow a link to a device node.
  const hostPath = await realpath(join(folder, name)).catch(orAbsent);
  if (hostPath === undefined || !(await stat(hostPath)).isCharacterDevice()) return undefined;
  return { hostPath, containerPath: `/dev/${name}` };
}

/** The set of libraries changes with each release, but they have the driver's version in their names. */
async function libraries(location: DriverLocation, version: string): Promise<Map<string, string>> {
  const sources = await librariesNamed(location, UNVERSIONED);
  for (const folder of location.libraryFolders) {
    const names = (await location.tree.names(folder)).filter((name) => name.startsWith('lib'));
    const stems = names
      .filter((name) => name.endsWith(`.so.${version}`))
      .map((name) => name.slice(0, -version.length - 1));
    for (const name of names.filter((name) => stems.some((stem) => name.startsWith(stem)))) {
      // Programs ask for a library by its links, such as libcuda.so.1.
      const file = await location.tree.file(join(folder, name));
      if (file?.endsWith(`.so.${version}`) && !sources.has(name)) sources.set(name, file);
    }
  }
  for (const [stem, aliases] of Object.entries(ALIASES)) {
    const file = sources.get(`${stem}.${version}`);
    for (const alias of aliases) if (file && !sources.has(alias)) sources.set(alias, file);
  }
  return sources;
}

async function librariesNamed(
  { libraryFolders, tree }: DriverLocation,
  pattern: RegExp,
): Promise<Map<string, string>> {
  const sources = new Map<string, string>();
  for (const folder of libraryFolders) {
    for (const name of (await tree.names(folder)).filter(
      (each) => pattern.test(each) && !sources.has(each),
    )) {
      const file = await tree.file(join(folder, name));
      if (file !== undefined) sources.set(name, file);
    }
  }
  return sources;
}
