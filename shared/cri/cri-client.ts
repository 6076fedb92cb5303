import * as z from 'zod';
import { type MessageCodec, ProtoFile } from '../grpc/proto-service.js';
import { isTooLarge, UnixClient } from '../grpc/unix-client.js';
import { messageOf, RationError } from '../service/ration-error.js';
import {
  type Container,
  type ContainerDetails,
  containerSchema,
  type ContainerState,
  POD_UID_LABEL,
  readVerboseInfo,
} from './container.js';
import { bareContainerId, containerIdPrefix } from './container-id.js';
import { criSocketPath, DEFAULT_CRI_ENDPOINTS } from './endpoint.js';
import { readFeatures, type RuntimeFeatures } from './features.js';
import { type RuntimePod, SandboxDecoder } from './sandbox.js';

export interface CriOptions {
  /** If absent, the first of `candidates` that speaks CRI v1 is used from then on. */
  endpoint?: string;
  candidates?: readonly string[];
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
  memoryLimitInBytes?: number;
  memorySwapLimitInBytes?: number;
  /** cgroup v2 files by name. CRI-O before 1.36 ignores them. */
  unified?: Record<string, string>;
}

/** For a node agent. A verbose status holds the container's environment twice, as JSON. An ordinary one has some 20 KiB. */
export const AGENT_MAX_SPEC_BYTES = 2 ** 20;
const NAMELESS = { uid: '', name: '', namespace: '' };

const versionReply = z.object({ runtimeName: z.string(), runtimeVersion: z.string() });
const runtimeStatusReply = z.object({ info: z.record(z.string(), z.string()) });
const listReply = z.object({ containers: z.array(containerSchema) });
const sandboxesReply = z.object({ items: z.array(z.instanceof(Buffer)) });
const sandbox = z.object({
  metadata: z.object({ name: z.string(), uid: z.string(), namespace: z.string() }).nullable(),
});
const statusReply = z.object({ status: containerSchema, info: z.record(z.string(), z.string()) });

/** The container runtime. It connects on first use, and again after the runtime restarts. */
export class CriClient {
  readonly #sandbox: MessageCodec;
  readonly #sandboxes = new SandboxDecoder();
  readonly #sockets: UnixClient[];
  /** By path, for verbose statuses: gRPC limits replies by connection. */
  readonly #verboseSockets: Map<string, UnixClient>;
  readonly #timeoutMs: number;
  #chosen: Promise<UnixClient> | undefined;

  constructor({
    endpoint,
    candidates = DEFAULT_CRI_ENDPOINTS,
    timeoutMs = 5000,
    maxSpecBytes,
  }: CriOptions = {}) {
    const endpoints = endpoint === undefined ? candidates : [endpoint];
    const proto = new ProtoFile('cri.proto');
    const service = proto.service('runtime.v1.RuntimeService');
    const paths = endpoints.map(criSocketPath);
    this.#sandbox = proto.message('runtime.v1.PodSandbox');
    this.#sockets = paths.map((path) => new UnixClient(path, service));
    this.#verboseSockets = new Map(paths.map((path) => [path, new UnixClient(path, service, maxSpecBytes)]));
    this.#timeoutMs = timeoutMs;
  }

  /** The same value for as long as the runtime has not restarted. Undefined until it next answers a call. */
  get connection(): symbol | undefined {
    return this.#sockets.find((socket) => socket.connection)?.connection;
  }

  async version(): Promise<RuntimeVersion> {
    const { runtimeName, runtimeVersion } = versionReply.parse(await this.#call('Version', {}));
    const { socketPath } = await this.#socket();
    return { endpoint: `unix://${socketPath}`, name: runtimeName, version: runtimeVersion };
  }

  /** What the runtime is set up to do. Ask again when `connection` has changed. */
  async features(): Promise<RuntimeFeatures> {
    const [runtime, status] = await Promise.all([this.version(), this.#call('Status', { verbose: true })]);
    return readFeatures(runtime, runtimeStatusReply.parse(status).info.config);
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
    const socket = await this.#socket();
    const reply = await (this.#verboseSockets.get(socket.socketPath) ?? socket)
      .call('ContainerStatus', { containerId, verbose: true }, this.#timeoutMs)
      .catch((error: unknown) => {
        if (!isTooLarge(error)) throw error;
        return this.#call('ContainerStatus', { containerId });
      });
    const { status, info } = statusReply.parse(reply);
    return { ...status, ...readVerboseInfo(info.info) };
  }

  /** The one container whose ID begins with `reference`. */
  async find(reference: string): Promise<Container> {
    const prefix = containerIdPrefix(reference);
    const [match, ...others] = (await this.list()).filter(({ id }) => id.startsWith(prefix));
    if (!match) {
      const { socketPath } = await this.#socket();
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
    await this.#call('UpdateContainerResources', { containerId: bareContainerId(id), linux });
  }

  close(): void {
    for (const socket of [...this.#sockets, ...this.#verboseSockets.values()]) socket.close();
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
      const { metadata } = sandbox.parse(this.#sandbox.deserialize(bytes));
      return this.#sandboxes.podOf(metadata ?? NAMELESS, bytes);
    });
  }

  async #call(method: string, request: object): Promise<unknown> {
    return (await this.#socket()).call(method, request, this.#timeoutMs);
  }

  #socket(): Promise<UnixClient> {
    this.#chosen ??= this.#firstLive().catch((error: unknown) => {
      this.#chosen = undefined;
      throw error;
    });
    return this.#chosen;
  }

  // Docker's own containerd has a socket but serves no CRI, so only an answer proves a socket live.
  async #firstLive(): Promise<UnixClient> {
    const failures: string[] = [];
    for (const socket of this.#sockets) {
      try {
        await socket.call('Version', {}, this.#timeoutMs);
        return socket;
      } catch (error) {
        const reason = /\bE[A-Z]{4,}\b/.exec(messageOf(error))?.[0];
        failures.push(reason ? `${socket.socketPath}: ${reason}` : messageOf(error));
      }
    }
    throw new RationError(
      'unavailable',
      `no container runtime answers CRI v1 (${failures.join('; ')}): start it, or set --cri-endpoint`,
    );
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
