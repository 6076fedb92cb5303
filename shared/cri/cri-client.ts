import type { ServiceDefinition } from '@grpc/proto-loader';
import * as z from 'zod';
import { type MessageCodec, ProtoFile } from '../grpc/proto-service.js';
import { isTooLarge, UnixClient } from '../grpc/unix-client.js';
import { lazy } from '../service/lazy.js';
import { codeOf, ignoring, RationError } from '../service/ration-error.js';
import {
  type Container,
  type ContainerDetails,
  type RuntimeMount,
  containerSchema,
  type ContainerState,
  POD_UID_LABEL,
  readContainerMounts,
  readVerboseInfo,
} from './container.js';
import { bareContainerId, containerIdPrefix } from './container-id.js';
import { criSocketPath, DEFAULT_CRI_ENDPOINTS } from './endpoint.js';
import { readFeatures, readHandlers, type RuntimeFeatures, type RuntimeHandlers } from './features.js';
import { RuntimeChoice, type RuntimeClues } from './runtime-choice.js';
import { type RuntimePod, SandboxDecoder } from './sandbox.js';

export interface CriOptions {
  /** If absent, it is the one of `candidates` that runs pods, or else the first that speaks CRI v1. */
  endpoint?: string;
  candidates?: readonly string[];
  /** Asked whenever a socket must be chosen. It must not reject. */
  clues?: () => Promise<RuntimeClues>;
  /** The deadline of each call. Default 5,000. */
  timeoutMs?: number;
  /** Above this size, `inspect` does without a container's spec. By default it is that of any reply. */
  maxSpecBytes?: number;
}

export interface RuntimeVersion {
  endpoint: string;
  /** `containerd`, `cri-o` or `docker`. */
  name: string;
  version: string;
}

/** What is left out stays as it is. */
export interface LinuxResources {
  cpuPeriod?: number;
  cpuQuota?: number;
  cpuShares?: number;
  cpusetCpus?: string;
  cpusetMems?: string;
  /** CRI-O sets the limit on memory and swap together to this too. */
  memoryLimitInBytes?: number;
  /** On CRI-O, any value but that of `memoryLimitInBytes` is refused. */
  memorySwapLimitInBytes?: number;
  /** cgroup v2 files by name. CRI-O before 1.36 ignores them. */
  unified?: Record<string, string>;
}

/** For a node agent. A verbose status holds the container's environment twice, as JSON. An ordinary one has some 20 KiB. */
export const AGENT_MAX_SPEC_BYTES = 2 ** 20;
const NAMELESS = { uid: '', name: '', namespace: '' };

const versionReply = z.object({ runtimeName: z.string(), runtimeVersion: z.string() });
const infoReply = z.object({ info: z.record(z.string(), z.string()) });
const handlersReply = infoReply.extend({ runtimeHandlers: z.array(z.object({ name: z.string() })) });
const configReply = z.object({ linux: z.object({ cgroupDriver: z.coerce.string() }).nullable() });
const mountsReply = infoReply.extend({
  status: z.object({ mounts: z.array(z.object({ containerPath: z.string(), hostPath: z.string() })) }),
});
const filesystems = z.array(z.object({ fsId: z.object({ mountpoint: z.string() }).nullable() }));
const filesystemsReply = z.object({ imageFilesystems: filesystems, containerFilesystems: filesystems });
const listReply = z.object({ containers: z.array(containerSchema) });
const sandboxesReply = z.object({ items: z.array(z.instanceof(Buffer)) });
const sandbox = z.object({
  id: z.string(),
  metadata: z.object({ name: z.string(), uid: z.string(), namespace: z.string() }).nullable(),
});
const statusReply = z.object({ status: containerSchema, info: z.record(z.string(), z.string()) });

function loadCriApi(): { service: ServiceDefinition; sandbox: MessageCodec } {
  const proto = new ProtoFile('cri.proto');
  return {
    service: { ...proto.service('runtime.v1.RuntimeService'), ...proto.service('runtime.v1.ImageService') },
    sandbox: proto.message('runtime.v1.PodSandbox'),
  };
}

/** The container runtime. It connects on first use, and again after the runtime restarts. */
export class CriClient {
  /** It is parsed at the first call, which an agent that is starting makes after it has registered. */
  readonly #api = lazy(loadCriApi);
  readonly #sandboxes = new SandboxDecoder();
  readonly #choice: RuntimeChoice;
  /** By path, for verbose statuses: gRPC limits replies by connection. */
  readonly #verboseSockets = new Map<string, UnixClient>();
  readonly #maxSpecBytes: number | undefined;
  readonly #timeoutMs: number;

  constructor({
    endpoint,
    candidates = DEFAULT_CRI_ENDPOINTS,
    clues,
    timeoutMs = 5000,
    maxSpecBytes,
  }: CriOptions = {}) {
    this.#maxSpecBytes = maxSpecBytes;
    this.#timeoutMs = timeoutMs;
    this.#choice = new RuntimeChoice({
      candidates: (endpoint === undefined ? candidates : [endpoint]).map(criSocketPath),
      isGiven: endpoint !== undefined,
      clues,
      timeoutMs,
      connect: (path) => new UnixClient(path, this.#api().service),
      readyPods: async (...args) =>
        (await this.#readySandboxes(...args)).map(({ metadata }) => metadata?.uid ?? ''),
    });
  }

  /** The same value for as long as the runtime has not restarted. Undefined until it next answers a call. */
  get connection(): symbol | undefined {
    return this.#choice.current?.socket.connection;
  }

  async version(): Promise<RuntimeVersion> {
    const { socket } = await this.#choice.chosen();
    const { runtimeName, runtimeVersion } = versionReply.parse(await this.#callOn(socket, 'Version', {}));
    return { endpoint: `unix://${socket.socketPath}`, name: runtimeName, version: runtimeVersion };
  }

  /** Why this socket is taken for kubelet's runtime. */
  async evidence(): Promise<string> {
    return (await this.#choice.chosen()).evidence;
  }

  /** What the runtime is set up to do. Ask again when `connection` has changed. */
  async features(): Promise<RuntimeFeatures> {
    const [runtime, status] = await Promise.all([this.version(), this.#call('Status', { verbose: true })]);
    return readFeatures(runtime, infoReply.parse(status).info.config);
  }

  async handlers(): Promise<RuntimeHandlers> {
    const { info, runtimeHandlers } = handlersReply.parse(await this.#call('Status', { verbose: true }));
    return readHandlers(
      runtimeHandlers.map(({ name }) => name),
      info.config,
    );
  }

  /** Undefined if the runtime does not say, as containerd before 2 does not. */
  async cgroupDriver(): Promise<'systemd' | 'cgroupfs' | undefined> {
    const reply = await this.#call('RuntimeConfig', {}).catch(ignoring('unsupported'));
    const driver = configReply.safeParse(reply).data?.linux?.cgroupDriver.toLowerCase();
    return driver === 'systemd' || driver === 'cgroupfs' ? driver : undefined;
  }

  /** The `cgroupsPath` of a pod's ready sandbox, or else of one of its live containers. */
  async cgroupsPathInPod(podUid: string): Promise<string | undefined> {
    const { socket } = await this.#choice.chosen();
    for (const { id } of await this.#readySandboxes(socket, this.#timeoutMs, podUid)) {
      const reply = await this.#callVerbose('PodSandboxStatus', { podSandboxId: id }).catch(
        ignoring('not-found', 'unsupported'),
      );
      const { cgroupsPath } = readVerboseInfo(infoReply.safeParse(reply).data?.info.info);
      if (cgroupsPath !== undefined) return cgroupsPath;
    }
    const live = (await this.list({ podUid })).find(({ state }) => state !== 'exited');
    return live && (await this.inspect(live.id).catch(ignoring('not-found')))?.cgroupsPath;
  }

  /** A container's mounts. One with a huge environment gets only kubelet's, and no `source`. */
  async mountsOf(id: string): Promise<RuntimeMount[]> {
    const reply = await this.#callVerbose('ContainerStatus', { containerId: bareContainerId(id) });
    const { status, info } = mountsReply.parse(reply);
    return readContainerMounts(status.mounts, info.info);
  }

  /** A folder of the node on the filesystem that holds what containers write to their root filesystems. */
  async rootFsFolder(timeoutMs = this.#timeoutMs): Promise<string | undefined> {
    const { socket } = await this.#choice.chosen();
    const { containerFilesystems, imageFilesystems } = filesystemsReply.parse(
      await socket.call('ImageFsInfo', {}, timeoutMs),
    );
    return [...containerFilesystems, ...imageFilesystems].find(({ fsId }) => fsId?.mountpoint)?.fsId
      ?.mountpoint;
  }

  /** A list that is too large for one reply is read pod by pod. */
  async list({ state, podUid }: { state?: ContainerState; podUid?: string } = {}): Promise<Container[]> {
    return this.#containers(state, podUid).catch(async (error: unknown) => {
      if (podUid !== undefined || !isTooLarge(error)) throw error;
      const uids = (await this.#pods(false)).map(({ uid }) => uid);
      return podByPod(uids, (uid) => this.#containers(state, uid));
    });
  }

  /**
   * One entry for each sandbox, so a pod whose sandbox was made again may appear twice. `ready` leaves out stopped ones.
   * A list that is too large for one reply is read pod by pod, and then lacks the pods that have no container yet.
   */
  async listPods({ ready = false }: { ready?: boolean } = {}): Promise<RuntimePod[]> {
    return this.#pods(ready).catch(async (error: unknown) => {
      if (!isTooLarge(error)) throw error;
      const uids = (await this.#containers()).map(({ podUid }) => podUid);
      return podByPod(uids, (uid) => this.#pods(ready, uid));
    });
  }

  /** Takes a full ID, with or without its `containerd://`. One with a huge environment gets no pid or cgroup. */
  async inspect(id: string): Promise<ContainerDetails> {
    const containerId = bareContainerId(id);
    const reply = await this.#callVerbose('ContainerStatus', { containerId });
    const { status, info } = statusReply.parse(reply);
    return { ...status, ...readVerboseInfo(info.info) };
  }

  /** The one container whose ID begins with `reference`. */
  async find(reference: string): Promise<Container> {
    const prefix = containerIdPrefix(reference);
    const [match, ...others] = (await this.list()).filter(({ id }) => id.startsWith(prefix));
    if (!match) {
      const { socketPath } = (await this.#choice.chosen()).socket;
      throw new RationError('not-found', `no container's ID begins with ${prefix} at ${socketPath}`);
    }
    if (others.length > 0) {
      const names = [match, ...others].map(
        (c) => `${c.id.slice(0, 13)} (${c.podNamespace}/${c.podName} ${c.name})`,
      );
      throw new RationError('ambiguous', `${prefix} matches ${names.length} containers: ${names.join(', ')}`);
    }
    return match;
  }

  async updateResources(id: string, linux: LinuxResources): Promise<void> {
    const { memoryLimitInBytes: memory, memorySwapLimitInBytes: swap } = linux;
    if (swap && swap !== memory && (await this.version()).name === 'cri-o') {
      throw new RationError(
        'unsupported',
        "CRI-O would ignore memorySwapLimitInBytes: leave it out, or with CRI-O 1.36 on cgroup v2 set unified['memory.swap.max']",
      );
    }
    await this.#call('UpdateContainerResources', { containerId: bareContainerId(id), linux });
  }

  close(): void {
    this.#choice.close();
    for (const socket of this.#verboseSockets.values()) socket.close();
  }

  async #containers(state?: ContainerState, podUid?: string): Promise<Container[]> {
    const filter = {
      state: state && { state: `CONTAINER_${state.toUpperCase()}` },
      labelSelector: selectorFor(podUid),
    };
    return listReply.parse(await this.#call('ListContainers', { filter })).containers;
  }

  async #pods(ready: boolean, podUid?: string): Promise<RuntimePod[]> {
    const filter = {
      state: ready ? { state: 'SANDBOX_READY' } : undefined,
      labelSelector: selectorFor(podUid),
    };
    return sandboxesReply.parse(await this.#call('ListPodSandbox', { filter })).items.map((bytes) => {
      const { metadata } = sandbox.parse(this.#api().sandbox.deserialize(bytes));
      return this.#sandboxes.podOf(metadata ?? NAMELESS, bytes);
    });
  }

  async #readySandboxes(
    socket: UnixClient,
    timeoutMs: number,
    podUid?: string,
  ): Promise<z.infer<typeof sandbox>[]> {
    const filter = { state: { state: 'SANDBOX_READY' }, labelSelector: selectorFor(podUid) };
    const { items } = sandboxesReply.parse(await socket.call('ListPodSandbox', { filter }, timeoutMs));
    return items.map((bytes) => sandbox.parse(this.#api().sandbox.deserialize(bytes)));
  }

  async #call(method: string, request: object): Promise<unknown> {
    return this.#callOn((await this.#choice.chosen()).socket, method, request);
  }

  /** Gives the plain reply if the verbose one is too large. */
  async #callVerbose(method: string, request: object): Promise<unknown> {
    const { socket } = await this.#choice.chosen();
    const path = socket.socketPath;
    const verbose =
      this.#verboseSockets.get(path) ?? new UnixClient(path, this.#api().service, this.#maxSpecBytes);
    this.#verboseSockets.set(path, verbose);
    if (this.#choice.isClosed) verbose.close();
    return this.#callOn(verbose, method, { ...request, verbose: true }).catch((error: unknown) => {
      if (!isTooLarge(error)) throw error;
      return this.#callOn(socket, method, request);
    });
  }

  #callOn(socket: UnixClient, method: string, request: object): Promise<unknown> {
    return socket.call(method, request, this.#timeoutMs).catch((error: unknown) => {
      if (codeOf(error) === 'unavailable' && !isTooLarge(error)) this.#choice.doubt();
      throw error;
    });
  }
}

function selectorFor(podUid: string | undefined): Record<string, string> {
  return podUid === undefined ? {} : { [POD_UID_LABEL]: podUid };
}

/** One call at a time, so that only one large reply is in memory. */
async function podByPod<T>(uids: readonly string[], list: (podUid: string) => Promise<T[]>): Promise<T[]> {
  const found: T[][] = [];
  for (const uid of new Set(uids)) if (uid !== '') found.push(await list(uid));
  return found.flat();
}
