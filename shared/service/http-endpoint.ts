import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { ListenOptions, Socket } from 'node:net';
import { type Caller, callerOf } from './caller.js';
import { limitConnections } from './connection-limit.js';
import { messageOf, RationError } from './ration-error.js';
import { SharedReply } from './shared-reply.js';

export const MAX_CONNECTIONS = 64;
/** For a request and its reply together. Prometheus allows a scrape 10 s by default. */
export const CONNECTION_MS = 30_000;
/** Callers from outside the agent's pod get a fifth of its time for each route. */
const REMOTE_REST_FACTOR = 4;

export interface Reply {
  status?: number;
  contentType?: string;
  body: string;
}
export type Route = (caller: Caller) => Reply | Promise<Reply>;

/** Its bytes are shared by all who get it. */
type EncodedReply = Omit<Reply, 'body'> & { body: Buffer };

/** An HTTP server that listens on a port or a unix socket. */
export class HttpEndpoint {
  readonly #server: Server;

  private constructor(server: Server) {
    this.#server = server;
  }

  /** Serves read-only routes, one request on each connection. Any pod may be the caller. */
  static listen(where: ListenOptions, routes: ReadonlyMap<string, Route>): Promise<HttpEndpoint> {
    // Only root reaches a unix socket.
    const answer = answerer(routes, where.path === undefined ? REMOTE_REST_FACTOR : 0);
    const used = new WeakSet<Socket>();
    const server = createServer((request, response) => {
      // Node would queue a reply for each request that is sent ahead.
      if (used.has(request.socket)) return void request.socket.destroy();
      used.add(request.socket);
      answer(request, response);
    });
    limitConnections(server, MAX_CONNECTIONS);
    server.on('connection', (socket) => {
      const deadline = setTimeout(() => socket.destroy(), CONNECTION_MS);
      socket.on('close', () => clearTimeout(deadline));
    });
    return HttpEndpoint.start(server, where);
  }

  /** Starts a server that has its own request listener. */
  static async start(server: Server, where: ListenOptions): Promise<HttpEndpoint> {
    try {
      await once(server.listen(where), 'listening');
    } catch (cause) {
      const place = where.path ?? `${where.host ?? ''}:${where.port ?? 0}`;
      throw new RationError('unavailable', `cannot listen on ${place}: ${messageOf(cause)}`, { cause });
    }
    return new HttpEndpoint(server);
  }

  get port(): number | undefined {
    const address = this.#server.address();
    return typeof address === 'object' ? address?.port : undefined;
  }

  async close(): Promise<void> {
    const closed = once(this.#server.close(), 'close');
    this.#server.closeAllConnections();
    await closed;
  }
}

/** `routes` may change later. `restFactor` is for callers that are not local. */
function answerer(
  routes: ReadonlyMap<string, Route>,
  restFactor: number,
): (request: IncomingMessage, response: ServerResponse) => void {
  const local = new WeakMap<Route, SharedReply<EncodedReply>>();
  const remote = new WeakMap<Route, SharedReply<EncodedReply>>();
  return ({ method, url = '', socket }, response) => {
    const send = ({ status = 200, contentType = 'text/plain; charset=utf-8', body }: Reply | EncodedReply): void =>
      void response.writeHead(status, { 'content-type': contentType, connection: 'close' }).end(body);
    const route = routes.get(url.replace(/\?.*/s, ''));
    if (!route) return send({ status: 404, body: `not found; try ${[...routes.keys()].join(', ')}\n` });
    if (method !== 'GET' && method !== 'HEAD') return send({ status: 405, body: 'only GET is served\n' });

    const caller = callerOf(socket);
    const replies = caller.isLocal ? local : remote;
    const reply = replies.get(route) ?? new SharedReply(() => run(route, caller), caller.isLocal ? 0 : restFactor);
    replies.set(route, reply);
    socket.on('close', reply.request(send));
  };
}

async function run(route: Route, caller: Caller): Promise<EncodedReply> {
  try {
    const reply = await route(caller);
    return { ...reply, body: Buffer.from(reply.body) };
  } catch (error) {
    return { status: 500, body: Buffer.from(`${messageOf(error)}\n`) };
  }
}
