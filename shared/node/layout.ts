import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { CgroupDriver } from '../cgroup/cgroup-names.js';
import { type CgroupFs, Cgroups, readMounts } from '../cgroup/index.js';
import { CriClient, type CriOptions, type RuntimeClues, type RuntimeVersion } from '../cri/index.js';
import { lazy } from '../service/lazy.js';
import type { Answer } from './answer.js';
import { findCgroupDriver } from './cgroup-driver.js';
import { type DevicePluginDir, findDevicePluginDir } from './device-plugin-dir.js';
import { type DriverLocation, DriverSearch } from './driver-libraries.js';
import { findKubelet } from './kubelet-process.js';
import { findKubeletRoot, type KubeletRoot } from './kubelet-root.js';
import { type NodeView, ownPodUid, waysTo } from './node-view.js';
import { findRuntimeSockets } from './runtime-sockets.js';

/** How long a root that was not found is used before it is looked for again. */
const RETRY_MS = 2000;

/** Each of the first five overrides an answer. */
export interface LayoutOptions {
  criEndpoint?: string | undefined;
  kubeletRoot?: string | undefined;
  devicePluginDir?: string | undefined;
  cgroupDriver?: CgroupDriver | undefined;
  driverRoot?: string | undefined;
  /** Default `/`. The usual paths are looked for below it. */
  hostRoot?: string | undefined;
  /** Default `/proc`. */
  procRoot?: string | undefined;
  cgroupFs?: CgroupFs | undefined;
}

/** Where this node keeps what the agents need. Nothing is looked for until it is asked for, and nothing is written. */
export class NodeLayout {
  /** The runtime that kubelet uses. */
  readonly cri: CriClient;
  readonly #options: LayoutOptions;
  readonly #hostRoot: string;
  readonly #procRoot: string;
  #root: { answer: Promise<KubeletRoot>; until: number } | undefined;

  readonly cgroups = lazy(() => {
    const { cgroupFs: fs, cgroupDriver: driver } = this.#options;
    return Cgroups.discover({ procRoot: this.#procRoot, fs, cri: this.cri, driver });
  });

  constructor(options: LayoutOptions, criLimits: Pick<CriOptions, 'timeoutMs' | 'maxSpecBytes'> = {}) {
    this.#options = options;
    this.#hostRoot = options.hostRoot ?? '/';
    this.#procRoot = options.procRoot ?? '/proc';
    const clues = (): Promise<RuntimeClues> => this.#runtimeClues();
    this.cri = new CriClient({ ...criLimits, endpoint: options.criEndpoint, candidates: [], clues });
  }

  /** Rejects if none answers. */
  async runtime(): Promise<Answer<RuntimeVersion>> {
    const value = await this.cri.version();
    const isGiven = this.#options.criEndpoint !== undefined;
    return { value, evidence: isGiven ? '--cri-endpoint names it' : await this.cri.evidence() };
  }

  /** It is cheap, and never rejects. Ask at each use: kubelet may start after us. */
  kubeletRoot(): Promise<KubeletRoot> {
    if (this.#root && performance.now() < this.#root.until) return this.#root.answer;
    const { kubeletRoot: given } = this.#options;
    const answer = this.#view({ findsKubelet: given === undefined }).then(async (view) => {
      const found = await findKubeletRoot(given, view, this.cri);
      // A way through kubelet's own pid ends with that process.
      const isThroughKubelet = view.kubelet && found.value.startsWith(`${view.kubelet.root}/`);
      const lasts = found.state === 'found' && !isThroughKubelet;
      this.#root = { answer, until: lasts ? Infinity : performance.now() + RETRY_MS };
      return found;
    });
    this.#root = { answer, until: Infinity };
    return answer;
  }

  devicePluginDir(): Promise<DevicePluginDir> {
    return findDevicePluginDir(this.#options, this.#hostRoot);
  }

  async cgroupDriver(): Promise<Answer<CgroupDriver | undefined>> {
    const { cgroupDriver } = this.#options;
    if (cgroupDriver) return { value: cgroupDriver, evidence: '--cgroup-driver names it' };
    return findCgroupDriver(this.cri, (await this.#view()).kubelet, await this.cgroups());
  }

  /** Every copy, the best first. It may search for seconds, and never rejects. */
  driverLibraries(): Promise<Answer<DriverLocation[]>> {
    return new DriverSearch(this.#options).find();
  }

  /** The ways to one of the node's paths from this process, the best first. Some may lead nowhere. */
  async waysTo(path: string): Promise<string[]> {
    return waysTo(path, await this.#view());
  }

  close(): void {
    this.cri.close();
  }

  async #view({ findsKubelet = true } = {}): Promise<NodeView> {
    const procRoot = this.#procRoot;
    const mounts = await readMounts(procRoot).catch(() => []);
    const kubelet = findsKubelet
      ? await findKubelet((await this.devicePluginDir()).value, procRoot)
      : undefined;
    return { hostRoot: this.#hostRoot, procRoot, mounts, kubelet };
  }

  async #runtimeClues(): Promise<RuntimeClues> {
    const view = await this.#view();
    const { value: root } = await findKubeletRoot(this.#options.kubeletRoot, view);
    return {
      ...(await findRuntimeSockets(view)),
      ownPodUid: ownPodUid(view),
      isKubeletPod: (uid) => uid !== '' && existsSync(join(root, 'pods', uid)),
    };
  }
}
