import { existsSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import type { Answer } from './answer.js';
import { DriverTree, FileTree, visiblePath } from './driver-libraries-tree.js';
import { NOT_THE_DRIVER, type Walk, walk, WALK_LIMITS, type WalkLimits } from './driver-libraries-walk.js';
import { linkerFolders } from './ld-folders.js';

export const DEBIAN_LIBRARIES = `usr/lib/${process.arch === 'arm64' ? 'aarch64' : 'x86_64'}-linux-gnu`;

/** Drivers of which the host's linker knows nothing: a driver container's, GKE's as the node and as a pod see it, and NixOS's. */
const SEPARATE_ROOTS = [
  'run/nvidia/driver',
  'home/kubernetes/bin/nvidia',
  'usr/local/nvidia',
  'run/opengl-driver',
];
/** What linkers search without being told. */
const STANDARD_FOLDERS = [DEBIAN_LIBRARIES, 'usr/lib64', 'lib64', 'usr/lib', 'lib'];
/** Below a root. */
const PROGRAM_FOLDERS = ['usr/bin', 'bin', 'usr/local/bin'];
const NIXOS_PROGRAMS = 'run/current-system/sw/bin';
const NVML = /^libnvidia-ml\.so\.\d/;
const VERSIONED_NVML = /^libnvidia-ml\.so\.(\d+(?:\.\d+)+)$/;
const DRIVER_FILE = /^(?:lib(?:nvidia-ml|cuda)\.so\.\d|nvidia-smi$)/;
/** A walk is reused for this many times as long as it took, so that waiting for a driver takes little of a CPU. */
const WALK_REUSE = 50;

export interface DriverSearchOptions {
  /** `--driver-root`. If absent, the host is searched. */
  readonly driverRoot?: string | undefined;
  /** Default `/`. */
  readonly hostRoot?: string | undefined;
  /** Default `/proc`. */
  readonly procRoot?: string | undefined;
  readonly limits?: WalkLimits | undefined;
}

/** One copy of the driver. Its paths are the host's. */
export interface DriverLocation {
  readonly root: string;
  readonly version: string;
  readonly tree: DriverTree;
  /** Where `dev/` lies: the root, or the node's own if the root has none, as on GKE. */
  readonly deviceRoots: readonly string[];
  readonly libraryFolders: readonly string[];
  /** nvidia-smi, if there is one. */
  readonly smi: string | undefined;
  /** The path by which this process loads NVML. */
  readonly nvml: string;
  /** What led to it. */
  readonly evidence: string;
}

interface Root {
  readonly path: string;
  readonly tree: DriverTree;
}

/** Folders of the host, each with what led to it. */
type Leads = Map<string, string>;

/** Finds the NVIDIA driver's libraries on a node of any layout. */
export class DriverSearch {
  readonly #options: DriverSearchOptions;
  readonly #hostRoot: string;
  readonly #walks = new Map<string, { readonly result: Walk; readonly until: number }>();

  constructor(options: DriverSearchOptions) {
    this.#options = options;
    this.#hostRoot = resolve(options.hostRoot ?? '/');
  }

  /** Every copy, in the order in which to try them: an upgrade can leave several. It loads nothing, and never rejects. */
  async find(): Promise<Answer<DriverLocation[]>> {
    const { driverRoot } = this.#options;
    const paths =
      driverRoot === undefined
        ? [...SEPARATE_ROOTS.map((root) => join(this.#hostRoot, root)), this.#hostRoot]
        : [resolve(driverRoot)];
    const roots = await Promise.all(paths.map((path) => this.#rootAt(path)));
    const loaded = await this.#loadedVersion();
    const isLoaded = ({ version }: DriverLocation): boolean => version === loaded;
    const found: DriverLocation[] = [];
    let notes = '';
    for (const root of roots) {
      const leads = await linkerLeads(root.tree);
      const copies = await this.#copiesIn(root, leads);
      const known = [...found, ...copies];
      // With no module loaded, nothing says that another copy would be better.
      const isWhole = known.some(
        (copy) => (loaded === undefined || isLoaded(copy)) && copy.smi !== undefined,
      );
      if (isWhole) {
        found.push(...copies);
        continue;
      }
      const { folders, cutShort } = await this.#walk(root.tree);
      if (cutShort) notes += `; the search under ${root.path} ended after ${cutShort}`;
      for (const folder of folders) if (!leads.has(folder)) leads.set(folder, `found under ${root.path}`);
      found.push(...(await this.#copiesIn(root, leads)));
    }
    const value = found
      .filter(({ nvml }, index) => found.findIndex((other) => other.nvml === nvml) === index)
      .sort((a, b) => Number(isLoaded(b)) - Number(isLoaded(a)));
    const [best] = value;
    if (!best) return { value, evidence: `no libnvidia-ml.so.VERSION under ${paths.join(', ')}${notes}` };
    const module = loaded === undefined ? 'no kernel module is loaded' : `the kernel module is ${loaded}`;
    return { value, evidence: `${best.evidence}; ${module}${notes}` };
  }

  /** Through pid 1, the host's /etc and folders that the pod does not mount are in sight. */
  async #rootAt(path: string): Promise<Root> {
    const ofHost = join(this.#options.procRoot ?? '/proc', '1/root');
    const inView = async (view: string): Promise<DriverTree> => {
      const host = new FileTree(new FileTree(this.#hostRoot, view).within(path) ? this.#hostRoot : '/', view);
      const real = (await host.hostPath(host.within(path) ?? path)) ?? path;
      return new DriverTree(new FileTree(real, view), host);
    };
    const tree = await inView(ofHost);
    return { path, tree: existsSync(ofHost + tree.own.root) ? tree : await inView('') };
  }

  async #loadedVersion(): Promise<string | undefined> {
    const text = await new FileTree(this.#hostRoot, '').read('/sys/module/nvidia/version', 2 ** 16);
    return text.toString().trim() || undefined;
  }

  async #walk({ own }: DriverTree): Promise<Walk> {
    const last = this.#walks.get(own.root);
    if (last && performance.now() < last.until) return last.result;
    const began = performance.now();
    const starts = [this.#hostRoot, '/'].includes(own.root) ? await softwareFolders(own) : [own.root];
    const result = await walk(own.view, starts, DRIVER_FILE, this.#options.limits ?? WALK_LIMITS);
    const now = performance.now();
    this.#walks.set(own.root, { result, until: now + WALK_REUSE * (now - began) });
    return result;
  }

  /** Newest first. */
  async #copiesIn({ path: root, tree }: Root, leads: Leads): Promise<DriverLocation[]> {
    const copies: DriverLocation[] = [];
    const folders = [...leads.keys()];
    for (const [folder, lead] of leads) {
      for (const name of (await tree.names(folder)).filter((each) => NVML.test(each))) {
        const file = await tree.file(join(folder, name));
        const version = file && VERSIONED_NVML.exec(basename(file))?.[1];
        if (!file || !version) continue;
        const nvml = visiblePath(file, tree.own.view);
        if (copies.some((copy) => copy.nvml === nvml)) continue;
        copies.push({
          ...{ root, version, tree, nvml },
          deviceRoots: [...new Set([root, this.#hostRoot])],
          libraryFolders: await libraryFoldersOf(tree, [dirname(file), folder], version, folders),
          smi: await findSmi(tree, dirname(file), folders),
          evidence: `${folder} has ${name}, and is ${lead}`,
        });
      }
    }
    return copies.sort((a, b) => b.version.localeCompare(a.version, 'en', { numeric: true }));
  }
}

/** The folders that the root's linker searches, and those of the host's linker that lie in the root. */
async function linkerLeads(tree: DriverTree): Promise<Leads> {
  const { own, host } = tree;
  const leads: Leads = new Map();
  const add = (path: string | undefined, lead: string): void => {
    if (path === undefined || leads.has(path)) return;
    if (!(own.within(path) ?? path).split('/').some((part) => NOT_THE_DRIVER.test(part)))
      leads.set(path, lead);
  };
  for (const system of own.root === host.root ? [own] : [own, host]) {
    for (const { folder, namedBy } of await linkerFolders(system, NVML)) {
      const path = await system.hostPath(folder);
      if (path !== undefined && own.within(path)) add(path, `named by ${join(system.root, namedBy)}`);
    }
  }
  // Debian installs drivers side by side, each in a folder such as nvidia/current or nvidia/tesla-535.
  const ofDebian = await tree.folder(`${DEBIAN_LIBRARIES}/nvidia`);
  const flavours = ofDebian === undefined ? [] : await tree.names(ofDebian);
  for (const folder of [...flavours.map((name) => `${DEBIAN_LIBRARIES}/nvidia/${name}`), ...STANDARD_FOLDERS])
    add(await tree.folder(folder), 'a standard library folder');
  return leads;
}

/** Where a host has only what its administrator installed. Anywhere else, and in the rest of /opt, may be a pod's volume. */
async function softwareFolders(host: FileTree): Promise<string[]> {
  const vendors = (await host.names('/opt')).filter((name) => /nvidia/i.test(name));
  const folders = ['/usr', '/lib', '/lib64', ...vendors.map((name) => `/opt/${name}`)];
  const real = (await Promise.all(folders.map((each) => host.hostPath(each)))).flatMap((path) => path ?? []);
  return [...new Set(real)].filter((path) => !real.some((other) => path.startsWith(`${other}/`)));
}

/** NVML's folders, the one above Debian's nvidia/FLAVOUR, and libcuda's if it is in none of them. */
async function libraryFoldersOf(
  tree: DriverTree,
  ofNvml: readonly string[],
  version: string,
  others: readonly string[],
): Promise<string[]> {
  const above = ofNvml.flatMap(
    (folder) => /^(.*\/lib[^/]*(?:\/[^/]+)?)\/nvidia\/[^/]+$/.exec(folder)?.[1] ?? [],
  );
  const folders = [...ofNvml, ...above];
  for (const folder of [...folders, ...others])
    if (await tree.file(join(folder, `libcuda.so.${version}`))) return [...new Set([...folders, folder])];
  return [...new Set(folders)];
}

/** The one that belongs to the libraries' folder comes first, as each version works only with its own NVML. */
async function findSmi(
  tree: DriverTree,
  libraries: string,
  others: readonly string[],
): Promise<string | undefined> {
  const [, prefix = libraries, rest = ''] =
    /^(.*)\/lib(?:64)?(?:\/\w+-linux-gnu)?(\/.*)?$/.exec(libraries) ?? [];
  const beside = [
    '',
    `libexec${rest}/bin`,
    `libexec${rest}`,
    `lib${rest}`,
    'lib/nvidia/current',
    'bin',
    'sbin',
  ];
  const folders = [
    ...beside.map((folder) => (folder ? join(prefix, folder) : libraries)),
    ...PROGRAM_FOLDERS.map((folder) => join(tree.own.root, folder)),
    ...others,
    join(tree.host.root, NIXOS_PROGRAMS),
  ];
  for (const folder of new Set(folders)) {
    const file = await tree.file(join(folder, 'nvidia-smi'));
    if (file !== undefined) return file;
  }
  return undefined;
}
