import { connect, type Socket } from 'node:net';
import type { MethodDefinition } from '@grpc/proto-loader';
import * as z from 'zod';
import { loadProtoService, type MessageCodec, ProtoFile } from '../../grpc/proto-service.js';
import { codeOf, messageOf, RationError } from '../../service/ration-error.js';
import {
  chunkReader,
  decodeFrame,
  decodeMessage,
  encodeFrames,
  encodeMessage,
  type Message,
  REQUEST,
  RESPONSE,
} from './frames.js';
import { IdleClock } from './idle-clock.js';

const PACKAGE = 'nri.pkg.api.v1alpha1';
/** We serve the first, and call on the second. */
const PLUGIN_CHANNEL = 1;
const RUNTIME_CHANNEL = 2;
const UNKNOWN = 2;
const UNIMPLEMENTED = 12;

type Method = MethodDefinition<object, object>;
export type Handlers = ReadonlyMap<string, (request: unknown) => object | Promise<object>>;

export interface NriApi {
  envelope: Method;
  register: Method;
  plugin: ReadonlyMap<string, Method>;
  /** For the parts of a request that come as bytes. */
  messages: Record<'pod' | 'container' | 'spec', MessageCodec>;
}

const request = z.object({
  service: z.string(),
  method: z.string(),
  payload: z.instanceof(Buffer),
  timeoutNano: z.coerce.number(),
});
const response = z.object({ status: z.object({ code: z.number(), message: z.string() }).nullable() });

export function loadNriApi(): NriApi {
  const envelope = loadProtoService('ttrpc.proto', 'ttrpc.Envelope').Call;
  const nri = new ProtoFile('nri.proto');
  const register = nri.service(`${PACKAGE}.Runtime`).RegisterPlugin;
  if (!envelope || !register) throw new RationError('not-found', "NRI's .proto files lack a method");
  const plugin = new Map(Object.entries(nri.service(`${PACKAGE}.Plugin`)));
  const messages = {
    pod: nri.message(`${PACKAGE}.Pod`),
    container: nri.message(`${PACKAGE}.Container`),
    spec: nri.message(`${PACKAGE}.ContainerSpec`),
  };
  return { envelope, register, plugin, messages };
}

/** One connection to the runtime, from registration to its end. */
export class NriConnection {
  /** Resolves with the reason when the connection has ended. */
  readonly closed: Promise<string>;
  readonly #api: NriApi;
  readonly #handlers: Handlers;
  readonly #socket: Socket;
  readonly #idle = new IdleClock();
  /** Of the latest call. */
  #timeoutMs = Infinity;

  constructor(path: string, api: NriApi, plugin: { name: string; index: string }, handlers: Handlers) {
    this.#api = api;
    this.#handlers = handlers;
    const socket = (this.#socket = connect(path));
    let reason = 'the runtime closed the connection';
    socket.on('error', (error) => (reason = codeOf(error) ?? messageOf(error)));
    this.closed = new Promise((resolve) => socket.on('close', () => resolve(reason)));
    socket.on('close', () => this.#idle.stop());

    const frames = chunkReader(decodeFrame);
    const readers = new Map([PLUGIN_CHANNEL, RUNTIME_CHANNEL].map((id) => [id, chunkReader(decodeMessage)]));
    socket.on('data', (chunk) => {
      try {
        for (const { channel, payload } of frames(chunk)) {
          if (channel === PLUGIN_CHANNEL) this.#idle.received();
          for (const message of readers.get(channel)?.(payload) ?? []) this.#receive(channel, message);
        }
      } catch (error) {
        this.close(messageOf(error));
      }
    });
    socket.on('connect', () => {
      const payload = api.register.requestSerialize(plugin);
      const call = { service: `${PACKAGE}.Runtime`, method: 'RegisterPlugin', payload };
      this.#send(RUNTIME_CHANNEL, { stream: 1, type: REQUEST, data: api.envelope.requestSerialize(call) });
    });
  }

  /**
   * Call just before the last answer of the synchronization. False if the runtime may have stopped waiting for it.
   * Up to 1.7.25, containerd then leaves the connection open, and never calls the plugin.
   */
  finishSetUp(): boolean {
    this.#idle.stop();
    return this.#idle.waitedMs < this.#timeoutMs;
  }

  close(reason: string): void {
    this.#socket.destroy(new Error(reason));
  }

  #receive(channel: number, { stream, type, data }: Message): void {
    const { envelope } = this.#api;
    if (channel === PLUGIN_CHANNEL && type === REQUEST) {
      void this.#serve(stream, request.parse(envelope.requestDeserialize(data)));
    } else if (channel === RUNTIME_CHANNEL && type === RESPONSE) {
      const { status } = response.parse(envelope.responseDeserialize(data));
      if (status?.code) this.close(`the runtime refused the plugin: ${status.message}`);
    }
  }

  async #serve(stream: number, call: z.infer<typeof request>): Promise<void> {
    const { service, method, payload, timeoutNano } = call;
    this.#timeoutMs = timeoutNano > 0 ? timeoutNano / 1e6 : Infinity;
    const answer = (reply: object): void => {
      const data = this.#api.envelope.responseSerialize(reply);
      this.#send(PLUGIN_CHANNEL, { stream, type: RESPONSE, data });
      this.#idle.answered();
    };
    const [codec, handler] = [this.#api.plugin.get(method), this.#handlers.get(method)];
    if (service !== `${PACKAGE}.Plugin` || !codec || !handler) {
      answer({ status: { code: UNIMPLEMENTED, message: 'no such method' } });
      return;
    }
    try {
      answer({ payload: codec.responseSerialize(await handler(codec.requestDeserialize(payload))) });
    } catch (error) {
      answer({ status: { code: UNKNOWN, message: messageOf(error).slice(0, 2000) } });
    }
  }

  #send(channel: number, message: Message): void {
    const bytes = encodeFrames(channel, encodeMessage(message));
    if (this.#socket.writable) this.#socket.write(bytes);
  }
}
