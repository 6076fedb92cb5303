import { existsSync } from 'node:fs';
import { realpath } from 'node:fs/promises';
import { resolve } from 'node:path';
import type { Mount } from '../../shared/cgroup/index.js';
import type { CriClient } from '../../shared/cri/index.js';
import { RationError } from '../../shared/service/index.js';
import { unlessAborted } from '../../shared/service/unless-aborted.js';
import { LiveMounts } from './live-mounts.js';
import type { StoragePod } from './storage-pod.js';

/** The sidecar's manifest mounts the node's /proc/1/mountinfo below this folder. */
const NODE_PROC = '/node-proc';
/** These give each container a device of its own. */
const BLOCK_SNAPSHOTTER = /io\.containerd\.snapshotter\.v1\.(devmapper|blockfile)$/;

/** CRI-O adds up the size of all its images before it answers. A pass waits only for a part of that. */
const ROOT_FS_MS = { call: 120_000, pass: 1000 };

/** By the path in the container. */
type Sources = Map<string, string | undefined>;

/** Which filesystem a path of the node lies on. The sidecar's pod has few of the node's paths, and none is opened. */
export class NodeFolders {
  readonly #cri: Pick<CriClient, 'list' | 'mountsOf' | 'rootFsFolder'>;
  readonly #own: LiveMounts;
  /** Ours, where the sidecar runs on the node itself. */
  readonly #node: LiveMounts;
  /** By pod UID and container name. */
  readonly #sources = new Map<string, Map<string, Promise<Sources | undefined>>>();
  #rootFs: Promise<{ folder: string | undefined }> | undefined;

  constructor(cri: CriClient, procRoot: string, nodeProc = NODE_PROC) {
    this.#cri = cri;
    this.#own = new LiveMounts(procRoot, 'self');
    this.#node = existsSync(`${nodeProc}/1/mountinfo`) ? new LiveMounts(nodeProc, 1) : this.#own;
  }

  /** Throws if the node's mounts are not to be seen. */
  mountUnder(path: string): Mount {
    const mount = this.#node.under(resolve('/', path));
    const isOurImage = this.#node === this.#own && mount?.mountPoint === '/' && mount.fsType === 'overlay';
    if (mount && !isOurImage) return mount;
    const fix = `mount its /proc/1/mountinfo at ${NODE_PROC}/1/mountinfo`;
    throw new RationError('not-found', `the node's mounts are not to be seen; ${fix}`);
  }

  /** Whether the node has a mount point with this ending. kubelet's root need not be at the same path there. */
  hasMountAt(ending: string): boolean {
    return [...this.#node.all().keys()].some((path) => path.endsWith(ending));
  }

  /**
   * What the runtime mounts for a volume, with all links resolved, which only the runtime can do for us.
   * `undefined` until the first container that uses it is made, and `null` if the runtime does not say.
   */
  async sourceOf(pod: StoragePod, volume: string): Promise<string | null | undefined> {
    const user = pod.volumes.find(({ name }) => name === volume)?.user;
    if (!user) return null;
    const { uid } = pod.metadata;
    const byContainer = this.#sources.get(uid) ?? new Map<string, Promise<Sources | undefined>>();
    const asked = byContainer.get(user.container) ?? this.#askRuntime(pod, user.container);
    this.#sources.set(uid, byContainer.set(user.container, asked));
    const sources = await asked.catch(() => null);
    if (!sources) byContainer.delete(user.container);
    return sources && (sources.get(user.path) ?? null);
  }

  /** Where containers' root filesystems are written, or why that is no one filesystem. Throws if it is unknown for now. */
  async rootFsMount(): Promise<Mount | string> {
    this.#rootFs ??= this.#cri.rootFsFolder(ROOT_FS_MS.call).then(
      (folder) => ({ folder }),
      (error: unknown) => {
        this.#rootFs = undefined;
        throw error;
      },
    );
    const answer = await unlessAborted(this.#rootFs, AbortSignal.timeout(ROOT_FS_MS.pass));
    if (!answer)
      throw new RationError('unavailable', 'the runtime has not yet said where root filesystems lie');
    const { folder } = answer;
    if (folder === undefined) return 'the runtime does not say where they lie';
    if (BLOCK_SNAPSHOTTER.test(folder)) return 'the runtime gives each a device of its own';
    const mount = this.mountUnder(await realpath(folder).catch(() => folder));
    if (this.#node === this.#own || mount.mountPoint === folder) return mount;
    // containerd's root is often a link to a larger disk, which it does not resolve. Our hostname file lies there too.
    const hostname = this.#own.all().get('/etc/hostname');
    return hostname?.root.includes('/io.containerd.grpc.v1.cri/') ? hostname : mount;
  }

  forget(podUid: string): void {
    this.#sources.delete(podUid);
  }

  close(): void {
    this.#own.close();
    this.#node.close();
  }

  async #askRuntime({ kubeletUid, volumes }: StoragePod, container: string): Promise<Sources | undefined> {
    const made = (await this.#cri.list({ podUid: kubeletUid })).find(({ name }) => name === container);
    if (!made) return undefined;
    const paths = new Set(volumes.map(({ user }) => user?.path));
    const mounts = (await this.#cri.mountsOf(made.id)).filter(({ containerPath }) =>
      paths.has(containerPath),
    );
    return new Map(mounts.map(({ containerPath, source }) => [containerPath, source]));
  }
}
