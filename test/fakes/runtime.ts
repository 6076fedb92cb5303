import { randomBytes } from 'node:crypto';
import { promisify } from 'node:util';
import { Server, ServerCredentials, status } from '@grpc/grpc-js';
import { ProtoFile } from '../../shared/grpc/proto-service.ts';

const [CRI, SANDBOX] = ['cri.proto', 'sandbox.proto'].map((file) => new ProtoFile(file));

/** A pod's labels and annotations, to go behind the rest of its sandbox. `encodedMaps` spares encoding huge ones. */
export function encodeMaps({ labels, annotations, encodedMaps }) {
  if (encodedMaps) return encodedMaps;
  return Buffer.concat([
    SANDBOX.message('sandbox.Labels').serialize({ entries: labels }),
    SANDBOX.message('sandbox.Annotations').serialize({ entries: annotations }),
  ]);
}

/** A container runtime in this process, on a real socket. It only keeps books: see `NodeTree` for cgroups. */
export class Runtime {
  containers = new Map();
  /** Every UpdateContainerResources request. */
  updates = [];
  /** While set, updates are refused with this text. */
  refuseUpdates = undefined;
  /** While set, calls are taken and never answered. */
  hang = false;
  version = '0.0.0-fake';
  /** The settings in its verbose Status, as containerd spells them. A string is sent as it is. */
  config = { enableCDI: true };
  /** `SYSTEMD` or `CGROUPFS`. Without one it lacks the call, as containerd 1.7 does. */
  cgroupDriver = undefined;
  isNetworkReady = true;
  /** The names in its Status. */
  handlers = [];
  rootFsFolder = undefined;
  #server;

  constructor(socketPath, name = 'containerd') {
    Object.assign(this, { socketPath, name, endpoint: `unix://${socketPath}` });
  }

  static async listen(socketPath, name) {
    return new Runtime(socketPath, name).start();
  }

  /**
   * Records a container of `pod`. `pid` and `cgroupsPath` go into the verbose status, which `info` replaces.
   * `state` is `running` unless given, and may be changed on the result, as may `sandboxStopped`.
   * Its sandbox has the same ID, and `sandboxCgroupsPath`. `mounts` is a list of `{ hostPath, source }`.
   */
  add(pod, name, { id = randomBytes(32).toString('hex'), state = 'running', ...details } = {}) {
    const labels = {
      'io.kubernetes.pod.uid': pod.metadata.uid,
      'io.kubernetes.pod.name': pod.metadata.name,
      'io.kubernetes.pod.namespace': pod.metadata.namespace,
    };
    const container = { id, name, state, labels, pod, ...details };
    this.containers.set(id, container);
    return container;
  }

  async start() {
    const unary = (answer) => (call, done) => {
      if (this.hang) return;
      const reply = answer(call.request);
      done(reply ? null : { code: status.NOT_FOUND, details: 'no such container' }, reply);
    };
    const update = unary((request) => {
      this.updates.push(request);
      return this.containers.has(request.containerId) && {};
    });
    this.#server = new Server();
    this.#server.addService(CRI.service('runtime.v1.RuntimeService'), {
      Version: unary(() => ({ runtimeName: this.name, runtimeVersion: this.version })),
      Status: unary(({ verbose }) => ({
        status: { conditions: [{ type: 'NetworkReady', status: this.isNetworkReady }] },
        info: verbose ? { config: asText(this.config) } : {},
        runtimeHandlers: this.handlers.map((name) => ({ name })),
      })),
      RuntimeConfig: (call, done) =>
        this.cgroupDriver
          ? done(null, { linux: { cgroupDriver: this.cgroupDriver } })
          : done({ code: status.UNIMPLEMENTED }),
      PodSandboxStatus: unary(({ podSandboxId }) => {
        const cgroupsPath = this.containers.get(podSandboxId)?.sandboxCgroupsPath;
        return { info: { info: JSON.stringify({ runtimeSpec: { linux: { cgroupsPath } } }) } };
      }),
      ListPodSandbox: unary(({ filter }) => ({
        items: [...this.containers.values()]
          .filter(({ sandboxStopped }) => !(filter?.state && sandboxStopped))
          .filter((container) => isSelected(container, filter))
          .map(sandbox),
      })),
      ListContainers: unary(({ filter }) => ({ containers: this.#list(filter) })),
      ContainerStatus: unary(({ containerId, verbose }) =>
        this.#status(this.containers.get(containerId), verbose),
      ),
      UpdateContainerResources: (call, done) => {
        if (this.refuseUpdates) return done({ code: status.UNKNOWN, details: this.refuseUpdates });
        update(call, done);
      },
    });
    this.#server.addService(CRI.service('runtime.v1.ImageService'), {
      ImageFsInfo: unary(() => ({ imageFilesystems: [{ fsId: { mountpoint: this.rootFsFolder } }] })),
    });
    await promisify(this.#server.bindAsync.bind(this.#server))(
      this.endpoint,
      ServerCredentials.createInsecure(),
    );
    return this;
  }

  stop() {
    this.#server.forceShutdown();
  }

  #list(filter) {
    return [...this.containers.values()]
      .map(summary)
      .filter(({ state }) => !filter?.state || filter.state.state === state)
      .filter((container) => isSelected(container, filter));
  }

  #status(container, verbose) {
    if (!container) return undefined;
    if (!verbose) return { status: summary(container) };
    const { pid, cgroupsPath, info } = container;
    const mounts = container.mounts?.map(({ hostPath, source = hostPath }, index) => ({
      destination: `/${index}`,
      source,
    }));
    const runtimeSpec = (cgroupsPath ?? mounts) && {
      process: { env: ['PASSWORD=hunter2'] },
      linux: { cgroupsPath },
      mounts,
    };
    return { status: summary(container), info: { info: info ?? JSON.stringify({ pid, runtimeSpec }) } };
  }
}

const asText = (value) => (typeof value === 'string' ? value : JSON.stringify(value));

const isSelected = ({ labels }, filter) =>
  Object.entries(filter?.labelSelector ?? {}).every(([key, value]) => labels[key] === value);

function sandbox({ id, pod: { metadata } }) {
  return Buffer.concat([
    CRI.message('runtime.v1.PodSandbox').serialize({ id, metadata }),
    encodeMaps(metadata),
  ]);
}

function summary({ id, name, state, labels, mounts: all = [] }) {
  const mounts = all.flatMap(({ hostPath }, index) =>
    hostPath ? { containerPath: `/${index}`, hostPath } : [],
  );
  return { id, metadata: { name }, state: `CONTAINER_${state.toUpperCase()}`, labels, mounts };
}
