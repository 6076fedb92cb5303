import { once } from 'node:events';
import { createServer } from 'node:net';
import { loadNriApi } from '../../shared/hooks/nri/connection.ts';
import {
  chunkReader,
  decodeFrame,
  decodeMessage,
  encodeFrames,
  encodeMessage,
  REQUEST,
  RESPONSE,
} from '../../shared/hooks/nri/frames.ts';
import { encodeMaps } from './runtime.ts';

const EVENTS = {
  CreateContainer: 4,
  StartContainer: 6,
  PostStartContainer: 7,
  PostUpdateContainer: 9,
  StopContainer: 10,
  RemoveContainer: 11,
};
const STATES = { created: 1, running: 3, exited: 4 };

const API = loadNriApi();

/** A record of `Runtime` as NRI's `{ pod, container }`. Its `linux`, `args` and `env` are passed on. */
function describe({ id, name, state, pid, cgroupsPath, linux, args, env, pod: { metadata } }) {
  const { pod, container, spec } = API.messages;
  const fields = { id, name, podId: metadata.uid, state: STATES[state], pid, linux: { cgroupsPath, ...linux } };
  return {
    pod: Buffer.concat([pod.serialize({ id: metadata.uid, ...metadata }), encodeMaps(metadata)]),
    container: Buffer.concat([container.serialize(fields), spec.serialize({ args, env })]),
  };
}

/** As containerd up to 1.7.25 does it, with no limit on the size. */
function encodeAnySize({ data, ...header }) {
  const bytes = Buffer.concat([encodeMessage({ ...header, data: Buffer.alloc(0) }), data]);
  bytes.writeUInt32BE(data.length);
  return bytes;
}

/** The NRI side of a fake `Runtime`, for one plugin, on a real socket. */
export class NriRuntime {
  /** What Configure sends. */
  identity = { runtimeName: 'containerd', runtimeVersion: '2.2.0' };
  /** Whether each event has its own method, as from NRI 0.12 on. */
  ownMethods = false;
  /** How many containers go in each Synchronize. */
  chunkSize = Infinity;
  /** If set, registrations are refused with this text. */
  refusal = undefined;
  /** The time limit that goes with each call. Nothing enforces it. */
  timeoutMs = 0;
  /** How many connections it has had. */
  connections = 0;
  /** Once it is set up: `{ name, index, events, updates }`, with the updates of its Synchronize. */
  plugin = undefined;
  /** The plugin's connection. */
  socket = undefined;
  #api = API;
  #server;
  #replies = new Map();
  #stream = 1;

  constructor(socketPath, runtime) {
    Object.assign(this, { socketPath, runtime });
  }

  static listen(socketPath, runtime) {
    return new NriRuntime(socketPath, runtime).start();
  }

  async start() {
    this.#server = createServer((socket) => this.#accept(socket)).listen(this.socketPath);
    await once(this.#server, 'listening');
    return this;
  }

  stop() {
    this.plugin = undefined;
    this.#server.close();
    this.socket?.destroy();
  }

  /** Sends an event, such as `CreateContainer`, about a record of the runtime. Gives the reply, or throws its error. */
  async event(name, record) {
    if (!(this.plugin.events & (1 << (EVENTS[name] - 1)))) return undefined;
    const direct = this.ownMethods || ['CreateContainer', 'StopContainer'].includes(name);
    return this.call(direct ? name : 'StateChange', { event: EVENTS[name], ...describe(record) });
  }

  async call(method, request) {
    const codec = this.#api.plugin.get(method);
    const stream = (this.#stream += 2);
    const call = {
      service: 'nri.pkg.api.v1alpha1.Plugin',
      method,
      payload: codec?.requestSerialize(request),
      timeoutNano: this.timeoutMs * 1e6,
    };
    this.#send(1, { stream, type: REQUEST, data: this.#api.envelope.requestSerialize(call) });
    const { status, payload } = await new Promise((resolve) => this.#replies.set(stream, resolve));
    if (status?.code) throw Object.assign(new Error(status.message), { code: status.code });
    return codec.responseDeserialize(payload);
  }

  #send(channel, message) {
    this.socket.write(encodeFrames(channel, encodeAnySize(message)));
  }

  #accept(socket) {
    const { envelope, register } = this.#api;
    const frames = chunkReader(decodeFrame);
    const readers = { 1: chunkReader(decodeMessage), 2: chunkReader(decodeMessage) };
    this.connections++;
    this.socket = socket.on('error', () => {});
    socket.on('close', () => this.socket === socket && (this.plugin = undefined));
    socket.on('data', (chunk) => {
      for (const { channel, payload } of frames(chunk)) {
        for (const { stream, data } of readers[channel](payload)) {
          if (channel === 1) this.#replies.get(stream)(envelope.responseDeserialize(data));
          else
            void this.#setUp(stream, register.requestDeserialize(envelope.requestDeserialize(data).payload));
        }
      }
    });
  }

  async #setUp(stream, registration) {
    const status = this.refusal && { code: 2, message: this.refusal };
    // As in the real one, Configure may overtake the answer to the registration.
    const configured = !status && this.call('Configure', this.identity);
    this.#send(2, { stream, type: RESPONSE, data: this.#api.envelope.responseSerialize({ status }) });
    if (status) return;
    const { events } = await configured;
    const all = [...this.runtime.containers.values()].map(describe);
    const uids = [...this.runtime.containers.values()].map(({ pod }) => pod.metadata.uid);
    const pods = [...new Map(all.map(({ pod }, index) => [uids[index], pod])).values()];
    const containers = all.map(({ container }) => container);
    while (containers.length > this.chunkSize) {
      const reply = await this.call('Synchronize', {
        containers: containers.splice(0, this.chunkSize),
        more: true,
      });
      if (!reply.more || reply.updates.length > 0) return this.socket.destroy();
    }
    const { updates } = await this.call('Synchronize', { pods, containers });
    this.plugin = { ...registration, events, updates };
  }
}
