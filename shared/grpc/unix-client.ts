import { resolve } from 'node:path';
import { Client, connectivityState, credentials, type ServiceError, status } from '@grpc/grpc-js';
import type { ServiceDefinition } from '@grpc/proto-loader';
import { type ErrorCode, RationError } from '../service/ration-error.js';

/** The runtimes' own limit, and kubelet's. The default of 4 MiB is too small for a busy node's container list. */
const MAX_REPLY_BYTES = 16 * 2 ** 20;
const CHANNEL_OPTIONS = {
  // A shared pool would hand a new channel the old connection, and its back-off.
  'grpc.use_local_subchannel_pool': 1,
  // A channel that failed dials once more after this long, even if it has been closed meanwhile. If the server
  // is back by then, nobody ever closes that connection.
  'grpc.initial_reconnect_backoff_ms': 1,
  'grpc.enable_http_proxy': 0,
  'grpc.enable_channelz': 0,
};

const ERROR_CODES: Partial<Record<status, ErrorCode>> = {
  [status.NOT_FOUND]: 'not-found',
  [status.INVALID_ARGUMENT]: 'invalid',
  [status.UNIMPLEMENTED]: 'unsupported',
};

type Outcome = { reply: unknown; error?: undefined } | { error: ServiceError };

/** Whether a call failed because its reply is over our limit or the server's. */
export function isTooLarge(error: unknown): boolean {
  const cause = error instanceof RationError ? error.cause : undefined;
  return cause instanceof Error && 'code' in cause && cause.code === status.RESOURCE_EXHAUSTED;
}

/** Unary gRPC calls on a unix socket whose server may restart at any time. Calls must be safe to repeat. */
export class UnixClient {
  readonly #service: ServiceDefinition;
  readonly #maxReplyBytes: number;
  #channel: Client | undefined;
  #connection: symbol | undefined;
  #closed = false;

  constructor(
    readonly socketPath: string,
    service: ServiceDefinition,
    maxReplyBytes = MAX_REPLY_BYTES,
  ) {
    this.#maxReplyBytes = maxReplyBytes;
    this.#service = service;
  }

  /** The same value while a connection that has answered stays up, and so while the server has not restarted. */
  get connection(): symbol | undefined {
    return this.#connection;
  }

  async call(method: string, request: object, timeoutMs: number): Promise<unknown> {
    const deadline = Date.now() + timeoutMs;
    const reused = this.#channel !== undefined;
    let outcome = await this.#attempt(method, request, deadline);
    // The old connection may have died with the last server while a new server already listens.
    if (reused && outcome.error?.code === status.UNAVAILABLE) {
      outcome = await this.#attempt(method, request, deadline);
    }
    if (!outcome.error) return outcome.reply;
    const { code, details } = outcome.error;
    const why = code === status.DEADLINE_EXCEEDED ? `no answer within ${timeoutMs} ms` : details;
    throw new RationError(
      ERROR_CODES[code] ?? 'unavailable',
      `${method} on ${this.socketPath} failed: ${why}`,
      {
        cause: outcome.error,
      },
    );
  }

  close(): void {
    this.#closed = true;
    this.#channel?.close();
  }

  #follow(client: Client): void {
    const channel = client.getChannel();
    if (this.#connection || channel.getConnectivityState(false) !== connectivityState.READY) return;
    this.#connection = Symbol(this.socketPath);
    channel.watchConnectivityState(connectivityState.READY, Infinity, () => (this.#connection = undefined));
  }

  #attempt(method: string, request: object, deadline: number): Promise<Outcome> {
    const definition = this.#service[method];
    if (!definition) throw new RationError('invalid', `the service has no method ${method}`);
    if (this.#closed) throw new RationError('unavailable', `the client for ${this.socketPath} is closed`);
    const target = `unix://${resolve(this.socketPath)}`;
    const options = { ...CHANNEL_OPTIONS, 'grpc.max_receive_message_length': this.#maxReplyBytes };
    const channel = (this.#channel ??= new Client(target, credentials.createInsecure(), options));
    const { path, requestSerialize, responseDeserialize } = definition;
    return new Promise((settle) => {
      channel.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        { deadline },
        (error, reply) => {
          // A failed channel refuses calls for up to two minutes of back-off; a new one dials at once.
          if (error?.code === status.UNAVAILABLE && this.#channel === channel) {
            this.#channel = undefined;
            channel.close();
          }
          if (!error) this.#follow(channel);
          settle(error ? { error } : { reply });
        },
      );
    });
  }
}
