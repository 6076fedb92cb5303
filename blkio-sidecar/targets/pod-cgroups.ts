import { basename, join } from 'node:path';
import {
  type Cgroup,
  type CgroupFs,
  type Cgroups,
  type ContainerClues,
  containerIdOfName,
} from '../../shared/cgroup/index.js';
import { bareContainerId, type CriClient } from '../../shared/cri/index.js';
import { codeOf, ignoring, type Logger, messageOf } from '../../shared/service/index.js';
import { type Condition, pending, unsupported } from '../model/condition.js';
import type { StoragePod } from './storage-pod.js';

export interface ThrottleTargets {
  /** The folder of the pod's own cgroup. */
  own?: string;
  /** The runtime has made the pod's sandbox, which kubelet asks for once all volumes are mounted. */
  hasSandbox?: boolean;
  /** Where the limits must be written. */
  cgroups: Cgroup[];
  /** Cgroups that do not overlap, and between them count all of the pod's IO. */
  tops: Cgroup[];
  /** The folders of those `cgroups` that can be expected to do IO: not a sandbox's, nor conmon's. */
  users: string[];
  notes: string[];
  /** Why no limit can be written. */
  condition?: Condition;
}

export const NO_TARGETS: ThrottleTargets = { cgroups: [], tops: [], users: [], notes: [] };

/**
 * Finds where a pod's limits belong, and reports new cgroups there the moment they are made. A new sandbox is
 * also the first sign that the pod's volumes are mounted, and comes well before its status changes.
 */
export class PodCgroups {
  readonly #cgroups: Cgroups;
  readonly #cri: CriClient;
  readonly #log: Logger;
  readonly #onChange: (podUid: string) => void;
  /** By pod UID, then folder. */
  readonly #watches = new Map<string, Map<string, () => void>>();
  /** By pod UID, on v1. */
  readonly #sandboxes = new Map<string, string>();

  constructor(cgroups: Cgroups, cri: CriClient, log: Logger, onChange: (podUid: string) => void) {
    this.#cgroups = cgroups;
    this.#cri = cri;
    this.#log = log;
    this.#onChange = onChange;
  }

  /** `latest` is a container that the pod's status may not show yet. */
  async targetsOf(pod: StoragePod, latest?: ContainerClues): Promise<ThrottleTargets> {
    try {
      return await this.#find(pod, latest);
    } catch (error) {
      this.forget(pod.metadata.uid);
      const condition =
        codeOf(error) === 'unsupported'
          ? unsupported('NoIoController', messageOf(error))
          : pending('NoCgroup', messageOf(error));
      return { ...NO_TARGETS, condition };
    }
  }

  forget(podUid: string): void {
    this.#sandboxes.delete(podUid);
    this.#watch(podUid, []);
  }

  close(): void {
    for (const podUid of this.#watches.keys()) this.forget(podUid);
  }

  async #find(pod: StoragePod, latest: ContainerClues | undefined): Promise<ThrottleTargets> {
    const { fs } = this.#cgroups;
    const hierarchy = this.#cgroups.hierarchy('io');
    const at = (dir: string): Cgroup => ({ hierarchy, dir });
    const containers = containersOf(pod, latest);
    // Without `cgroupsPerQOS`, kubelet gives a pod no cgroup, and only its containers have one.
    let absence: unknown;
    const own = await this.#cgroups.ofPod(pod.kubeletUid, 'io').catch((error: unknown) => {
      if (codeOf(error) !== 'not-found') throw error;
      absence = error;
      return undefined;
    });
    const owns = own ? [own] : [];
    const children = own ? await fs.children(own.dir) : [];
    const outside = [
      ...(await this.#outsideCgroupsOf(pod, own, children, containers, latest)),
      ...(own ? await kataOverheadOf(fs, own, children) : []),
    ];
    if (!own && outside.length === 0) throw absence;
    const notes = own
      ? outside.map(({ dir }) => `${dir} lies outside the pod's cgroup, and gets a share of its limits`)
      : ['the pod has no cgroup of its own, so its containers share its limits'];
    const found = { own: own?.dir, hasSandbox: children.length + outside.length > 0, notes };
    if (hierarchy.version === 2) {
      this.#watch(
        pod.metadata.uid,
        owns.map(({ dir }) => dir),
      );
      const cgroups = [...owns, ...outside];
      return { ...found, cgroups, tops: cgroups, users: cgroups.map(({ dir }) => dir) };
    }

    // v1 throttles are flat: a rule on the pod's cgroup is accepted, reads back, and limits nothing.
    const tops = [...children.map(at), ...outside];
    const subtrees = await Promise.all(tops.map(({ dir }) => fs.subtree(dir).catch(ignoring('not-found'))));
    const dirs = subtrees.flatMap((subtree) => subtree ?? []);
    this.#watch(pod.metadata.uid, [...owns.map(({ dir }) => dir), ...dirs]);
    const condition =
      dirs.length === 0 ? pending('NoCgroup', `${own?.dir ?? 'the pod'} has no container yet`) : undefined;
    // No API names the sandbox's cgroup without the runtime, so one that no container is known by is taken for it.
    const named = children.filter((dir) => containerIdOfName(basename(dir)) !== undefined);
    const unknown = named.filter((dir) => !containers.has(containerIdOfName(basename(dir)) ?? ''));
    const sandbox = unknown.find((dir) => dir === this.#sandboxes.get(pod.metadata.uid)) ?? unknown[0];
    if (sandbox !== undefined) this.#sandboxes.set(pod.metadata.uid, sandbox);
    const leaked = leakedAmong(named, pod, latest);
    const users = subtrees.flatMap(([top = '', ...below] = []) => {
      if (leaked.includes(top)) return below;
      const isUser = top !== sandbox && (named.includes(top) || outside.some(({ dir }) => dir === top));
      // crun keeps a container's processes in a child of this name, and none in the parent.
      return isUser && !below.includes(join(top, 'container')) ? [top, ...below] : below;
    });
    return { ...found, cgroups: dirs.map(at), tops, users, condition };
  }

  /** Where kubelet and the runtime disagree on the cgroup driver, containers run outside their pod's cgroup. */
  async #outsideCgroupsOf(
    pod: StoragePod,
    own: Cgroup | undefined,
    children: readonly string[],
    isRunning: ReadonlyMap<string, boolean>,
    latest: ContainerClues | undefined,
  ): Promise<Cgroup[]> {
    const inside = new Set(children.map((dir) => containerIdOfName(basename(dir))));
    const outside: Cgroup[] = [];
    for (const [id, running] of isRunning) {
      if (!running || id === '' || inside.has(id)) continue;
      // The runtime's socket is optional: without it, the search decides.
      const details = await this.#cri.inspect(id).catch(() => undefined);
      if (details?.state === 'exited') continue;
      const clues = id === latest?.id ? latest : (details ?? { id, podUid: pod.kubeletUid });
      // Having no cgroup at all is fine: it has exited, or runs inside its sandbox, as under gVisor.
      const cgroup = await this.#cgroups.ofContainer(clues, 'io').catch(ignoring('not-found'));
      if (cgroup && !(own && cgroup.dir.startsWith(`${own.dir}/`))) outside.push(cgroup);
    }
    return outside;
  }

  #watch(podUid: string, dirs: readonly string[]): void {
    const watches = this.#watches.get(podUid) ?? new Map<string, () => void>();
    for (const [dir, stop] of watches) {
      if (dirs.includes(dir)) continue;
      stop();
      watches.delete(dir);
    }
    for (const dir of dirs.filter((each) => !watches.has(each))) {
      try {
        watches.set(
          dir,
          this.#cgroups.fs.watchChildren(dir, () => this.#onChange(podUid)),
        );
        // A child made between the listing and the watch would be missed.
        this.#onChange(podUid);
      } catch (error) {
        if (codeOf(error) === 'not-found') continue;
        this.#log.warn(
          { reason: messageOf(error) },
          "cannot watch a cgroup; new containers wait for the pod's status",
        );
      }
    }
    if (watches.size > 0) this.#watches.set(podUid, watches);
    else this.#watches.delete(podUid);
  }
}

/** With `sandbox_cgroup_only=false`, Kata does a VM's IO in a cgroup outside the pod's. */
export async function kataOverheadOf(
  fs: CgroupFs,
  { hierarchy }: Cgroup,
  children: readonly string[],
): Promise<Cgroup[]> {
  const found: Cgroup[] = [];
  for (const child of children) {
    const [, sandboxId] = /^kata_([\da-f]{64})$/.exec(basename(child)) ?? [];
    const dir = sandboxId && join(hierarchy.mountPoint, 'kata_overhead', sandboxId);
    if (dir && (await fs.exists(dir))) found.push({ hierarchy, dir });
  }
  return found;
}

/**
 * A runtime that is killed while it starts a container can leave its cgroup behind for the pod's life. While a
 * container may be starting, such a cgroup cannot be told from that one's.
 */
function leakedAmong(dirs: readonly string[], pod: StoragePod, latest: ContainerClues | undefined): string[] {
  const ids = dirs.map((dir) => containerIdOfName(basename(dir)));
  const running = [...containersOf(pod, undefined)].flatMap(([id, isRunning]) => (isRunning ? id : []));
  if (!pod.hasStarted || !running.every((id) => ids.includes(id))) return [];
  return dirs.filter((_, index) => ids[index] !== latest?.id && !running.includes(ids[index] ?? ''));
}

/** Whether each of a pod's containers runs, by its ID. */
function containersOf(pod: StoragePod, latest: ContainerClues | undefined): Map<string, boolean> {
  const { containerStatuses, initContainerStatuses, ephemeralContainerStatuses } = pod.status;
  const isRunning = new Map(
    [...containerStatuses, ...initContainerStatuses, ...ephemeralContainerStatuses].map(
      ({ containerID, state }) => [bareContainerId(containerID ?? ''), Boolean(state.running)],
    ),
  );
  if (latest && !isRunning.has(latest.id)) isRunning.set(latest.id, true);
  return isRunning;
}
