import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server } from 'node:http';
import type { ListenOptions } from 'node:net';
import { type Caller, callerOf } from './caller.js';
import { messageOf, RationError } from './ration-error.js';

export interface Reply {
  status?: number;
  contentType?: string;
  body: string;
}
export type Route = (caller: Caller) => Reply | Promise<Reply>;

/** An HTTP server that listens on a port or a unix socket. */
export class HttpEndpoint {
  readonly #server: Server;

  private constructor(server: Server) {
    this.#server = server;
  }

  /** Serves read-only routes. */
  static listen(where: ListenOptions, routes: ReadonlyMap<string, Route>): Promise<HttpEndpoint> {
    const server = createServer((request, response) => {
      void answer(routes, request).then((reply) => {
        response.writeHead(reply.status ?? 200, {
          'content-type': reply.contentType ?? 'text/plain; charset=utf-8',
        });
        response.end(reply.body);
      });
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

async function answer(
  routes: ReadonlyMap<string, Route>,
  { method, url = '', socket }: IncomingMessage,
): Promise<Reply> {
  const route = routes.get(url.replace(/\?.*/s, ''));
  if (!route) return { status: 404, body: `not found; try ${[...routes.keys()].join(', ')}\n` };
  if (method !== 'GET' && method !== 'HEAD') return { status: 405, body: 'only GET is served\n' };
  try {
    return await route(callerOf(socket));
  } catch (error) {
    return { status: 500, body: `${messageOf(error)}\n` };
  }
}
