import type { CriClient } from '../cri/index.js';
import { codeOf, ignoring, messageOf, RationError } from '../service/ration-error.js';
import { CgroupIndex } from './cgroup-index.js';
import { type CgroupDriver, containerIdOfName, driverOfPath, expandRuntimePath } from './cgroup-names.js';
import { CgroupFs } from './cgroupfs.js';
import {
  type Cgroup,
  type Controller,
  CONTROLLERS,
  dirOfCgroupPath,
  findHierarchies,
  type Hierarchy,
  v1Name,
} from './hierarchy.js';
import { readMounts } from './mountinfo.js';
import { cgroupPathOfPid, pidOfThread } from './process-cgroup.js';
import { RuntimePodCgroups } from './runtime-pod-cgroups.js';

/** What v2 prints for a process that our pid namespace cannot see. */
const HIDDEN_PID = 0;

export interface CgroupsOptions {
  procRoot?: string;
  fs?: CgroupFs;
  /** Asked for a pod's cgroup before any search by name. */
  cri?: Pick<CriClient, 'cgroupsPathInPod'>;
  /** Decides where a pod has a cgroup in each driver's spelling. By default the runtime does, and then which has processes. */
  driver?: CgroupDriver | undefined;
}

/** What is known of a container. `CriClient.inspect` gives all of it; the ID alone is enough for a search. */
export interface ContainerClues {
  id: string;
  podUid?: string;
  pid?: number;
  cgroupsPath?: string;
}

/** This node's cgroup trees. Whatever cannot be found or read is an error that names what was tried. */
export class Cgroups {
  readonly #indexes = new Map<Hierarchy, CgroupIndex>();
  readonly #runtime: RuntimePodCgroups | undefined;
  readonly #driver: CgroupDriver | undefined;

  private constructor(
    readonly fs: CgroupFs,
    readonly procRoot: string,
    readonly hierarchies: readonly Hierarchy[],
    { cri, driver }: CgroupsOptions,
  ) {
    this.#runtime = cri && new RuntimePodCgroups(cri);
    this.#driver = driver;
  }

  static async discover({
    procRoot = '/proc',
    fs = new CgroupFs(),
    ...rest
  }: CgroupsOptions = {}): Promise<Cgroups> {
    return new Cgroups(fs, procRoot, await findHierarchies(await readMounts(procRoot), fs), rest);
  }

  /** The tree that has `controller`. Without one, a tree that shows which process is in which container. */
  hierarchy(controller?: Controller): Hierarchy {
    const found = (controller ? [controller] : CONTROLLERS)
      .map((wanted) => this.hierarchies.find(({ controllers }) => controllers.includes(wanted)))
      .find((hierarchy) => hierarchy !== undefined);
    const chosen = found ?? (controller ? undefined : this.hierarchies[0]);
    if (chosen) return chosen;
    const names = controller && [...new Set([controller, v1Name(controller)])].join(' or ');
    throw new RationError(
      'unsupported',
      `${this.procRoot}/self/mountinfo lists no cgroup tree${names ? ` with the ${names} controller` : ''}: ` +
        "mount the host's /sys/fs/cgroup",
    );
  }

  /** `uid` is kubelet's: see `kubeletUid` for static pods. Without `cgroupsPerQOS`, kubelet gives a pod no cgroup. */
  async ofPod(uid: string, controller?: Controller): Promise<Cgroup> {
    return (await this.locatePod(uid, controller)).cgroup;
  }

  /** As `ofPod`, with the way in which it was found. */
  async locatePod(
    uid: string,
    controller?: Controller,
  ): Promise<{ cgroup: Cgroup; by: 'runtime' | 'search' }> {
    const hierarchy = this.hierarchy(controller);
    const path = await this.#runtime?.pathOf(uid);
    if (path !== undefined && driverOfPath(path) === (this.#driver ?? driverOfPath(path))) {
      const dir = this.#dirFromRuntime(hierarchy, path);
      if (await this.fs.exists(dir)) return { cgroup: { hierarchy, dir }, by: 'runtime' };
      this.#runtime?.distrust(uid);
    }
    const cgroup = await this.#theOne(hierarchy, await this.#index(hierarchy).ofPod(uid), `pod ${uid}`);
    if (cgroup) return { cgroup, by: 'search' };
    throw new RationError('not-found', `found no cgroup for pod ${uid}: searched ${hierarchy.mountPoint}`);
  }

  /** The folders of all pods by kubelet's UID, and of the containers that run outside any pod by their ID. */
  ofAll(controller?: Controller): Promise<ReadonlyMap<string, readonly string[]>> {
    return this.#index(this.hierarchy(controller)).all();
  }

  /** Tries the runtime's path, then the cgroup of the container's first process, then a search. */
  async ofContainer(container: ContainerClues, controller?: Controller): Promise<Cgroup> {
    const { id, podUid, pid, cgroupsPath } = container;
    const hierarchy = this.hierarchy(controller);
    const tried: string[] = [];
    const clues: [string, () => string | Promise<string>][] = [
      ["the runtime's path", () => this.#dirFromRuntime(hierarchy, cgroupsPath)],
      ['its first process', () => this.#dirFromProcess(hierarchy, id, pid)],
    ];
    for (const [label, locate] of clues) {
      try {
        const dir = await locate();
        if (await this.fs.exists(dir)) return { hierarchy, dir };
        tried.push(`${label} (${dir} does not exist)`);
      } catch (error) {
        tried.push(`${label} (${messageOf(error)})`);
      }
    }
    const candidates = await this.#index(hierarchy).ofContainer(id, podUid);
    const found = await this.#theOne(hierarchy, candidates, `container ${id}`);
    if (found) return found;
    tried.push(`a search of ${hierarchy.mountPoint}`);
    throw new RationError('not-found', `found no cgroup for container ${id}: tried ${tried.join(', ')}`);
  }

  /** The pids in a cgroup and in all below it, ascending. */
  async pids({ dir }: Cgroup): Promise<number[]> {
    const pids = new Set(await this.#listedPids(dir));
    if (pids.has(HIDDEN_PID)) {
      throw new RationError('unreadable', `${dir} hides its pids from us: run with hostPID: true`);
    }
    return [...pids].sort((a, b) => a - b);
  }

  /** Whether any process is in a cgroup or below it. On v2 this works without `hostPID`. */
  async hasProcesses({ dir }: Cgroup): Promise<boolean> {
    return (await this.#listedPids(dir)).length > 0;
  }

  /** The container IDs along the cgroup path of `pid`, outermost first. Throws `not-found` if it has exited. */
  async containerIdsOfPid(pid: number): Promise<string[]> {
    const path = await cgroupPathOfPid(this.procRoot, pid, this.hierarchy());
    return path.split('/').flatMap((name) => containerIdOfName(name) ?? []);
  }

  #dirFromRuntime(hierarchy: Hierarchy, cgroupsPath: string | undefined): string {
    if (cgroupsPath === undefined) throw new Error('none was given');
    const path = expandRuntimePath(cgroupsPath);
    if (path === undefined) throw new Error(`"${cgroupsPath}" is not an absolute path`);
    // The runtime counts from the top of its own mount, which need not be this process's namespace root.
    return dirOfCgroupPath(hierarchy, path) ?? hierarchy.mountPoint + path;
  }

  async #dirFromProcess(hierarchy: Hierarchy, id: string, pid: number | undefined): Promise<string> {
    if (pid === undefined) throw new Error('no pid was given');
    const path = await cgroupPathOfPid(this.procRoot, pid, hierarchy);
    // The process may sit in a child cgroup, and its pid may have been reused.
    const names = path.split('/');
    const end = names.findIndex((name) => containerIdOfName(name) === id);
    if (end === -1) throw new Error(`pid ${pid} is in ${path}, which is not this container's`);
    const dir = dirOfCgroupPath(hierarchy, names.slice(0, end + 1).join('/'));
    if (dir === undefined) throw new Error(`pid ${pid} is in ${path}, outside our cgroup namespace`);
    return dir;
  }

  /** An empty twin is left behind when kubelet's cgroup driver or root changes. */
  async #theOne(hierarchy: Hierarchy, dirs: string[], what: string): Promise<Cgroup | undefined> {
    const spelt = dirs.filter((dir) => driverOfPath(dir) === this.#driver);
    const cgroups = (spelt.length > 0 ? spelt : dirs).map((dir) => ({ hierarchy, dir }));
    if (cgroups.length <= 1) return cgroups[0];
    const inUse: Cgroup[] = [];
    for (const cgroup of cgroups) {
      if (await this.hasProcesses(cgroup).catch(ignoring('not-found'))) inUse.push(cgroup);
    }
    if (inUse.length === 1) return inUse[0];
    throw new RationError('ambiguous', `${what} has several cgroups: ${dirs.join(', ')}`);
  }

  async #listedPids(dir: string): Promise<number[]> {
    const leaf = this.fs.procsOfLeaf(dir);
    if (leaf !== undefined) return parseIds(leaf);
    const lists = await Promise.all(
      (await this.fs.subtree(dir)).map((each) =>
        each === dir ? this.#ownPids(each) : this.#ownPids(each).catch(ignoring('not-found')),
      ),
    );
    return lists.flatMap((list) => list ?? []);
  }

  async #ownPids(dir: string): Promise<number[]> {
    try {
      return parseIds(await this.fs.read(dir, 'cgroup.procs'));
    } catch (error) {
      // A threaded cgroup lists only threads.
      if (codeOf(error) !== 'unsupported') throw error;
      const threads = parseIds(await this.fs.read(dir, 'cgroup.threads'));
      if (threads.includes(HIDDEN_PID)) return [HIDDEN_PID];
      const pids = threads.map((tid) => pidOfThread(this.procRoot, tid).catch(ignoring('not-found')));
      return (await Promise.all(pids)).flatMap((pid) => pid ?? []);
    }
  }

  #index(hierarchy: Hierarchy): CgroupIndex {
    const index = this.#indexes.get(hierarchy) ?? new CgroupIndex(this.fs, hierarchy.mountPoint);
    this.#indexes.set(hierarchy, index);
    return index;
  }
}

function parseIds(text: string): number[] {
  return text.split('\n').filter(Boolean).map(Number);
}
