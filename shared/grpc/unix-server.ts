import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import {
  type handleUnaryCall,
  Server,
  ServerCredentials,
  status,
  type UntypedServiceImplementation,
} from '@grpc/grpc-js';
import type { ServiceDefinition } from '@grpc/proto-loader';
import { messageOf, RationError } from '../service/ration-error.js';

/** Node cuts a longer path short without a word. */
export const MAX_SOCKET_PATH = process.platform === 'linux' ? 107 : 103;

export type Served = readonly [ServiceDefinition, UntypedServiceImplementation];

/** A gRPC server, from the creation of its socket to the removal. */
export class UnixServer {
  readonly #server = new Server({ 'grpc.enable_channelz': 0 });
  readonly #listener = createServer();
  readonly #sockets = new Set<Socket>();

  constructor(services: readonly Served[]) {
    // We accept connections ourselves in order to destroy them. grpc-js's own shutdown leaves kubelet's
    // open, which keeps the process from exiting.
    const injector = this.#server.createConnectionInjector(ServerCredentials.createInsecure());
    this.#listener.on('connection', (socket) => {
      this.#sockets.add(socket.on('close', () => this.#sockets.delete(socket)));
      injector.injectConnection(socket);
    });
    for (const [definition, handlers] of services) this.#server.addService(definition, handlers);
  }

  get isConnected(): boolean {
    return this.#sockets.size > 0;
  }

  async listen(path: string): Promise<void> {
    try {
      if (Buffer.byteLength(path) > MAX_SOCKET_PATH)
        throw new Error('the path is too long for a unix socket');
      await once(this.#listener.listen(path), 'listening');
    } catch (cause) {
      this.close();
      throw new RationError('unavailable', `cannot listen on ${path}: ${messageOf(cause)}`, { cause });
    }
  }

  /** Unlinks the socket's path too. */
  close(): void {
    this.#listener.close();
    for (const socket of this.#sockets) socket.destroy();
    this.#server.forceShutdown();
  }
}

/** What `handle` throws fails the call, with its message. */
export function unary(
  handle: (request: unknown) => object | Promise<object>,
): handleUnaryCall<unknown, object> {
  return ({ request }, reply) => {
    Promise.resolve(request)
      .then(handle)
      .then(
        (response) => reply(null, response),
        (error: unknown) => reply({ code: status.FAILED_PRECONDITION, details: messageOf(error) }),
      );
  };
}
