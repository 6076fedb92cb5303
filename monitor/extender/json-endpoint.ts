import { readFile } from 'node:fs/promises';
import http, { type IncomingMessage, type RequestListener } from 'node:http';
import https from 'node:https';
import { join } from 'node:path';
import { textBounded } from '../../shared/service/bounded-read.js';
import { HttpEndpoint } from '../../shared/service/http-endpoint.js';
import {
  ignoring,
  type ListenAddress,
  type Logger,
  messageOf,
  RationError,
} from '../../shared/service/index.js';

const MAX_BODY_BYTES = 16 * 2 ** 20;
const TLS_REFRESH_MS = 60_000;

interface JsonReply {
  status?: number;
  location?: string;
  body: unknown;
}
export type JsonRoute = (body: unknown) => Promise<JsonReply>;

interface JsonEndpointOptions {
  listen: ListenAddress;
  /** Holds tls.crt, tls.key and ca.crt. With it, only callers with a certificate from that CA get in. */
  tlsDir: string | undefined;
  routes: ReadonlyMap<string, JsonRoute>;
  log: Logger;
}

export function failure(status: number, message: string): JsonReply {
  return { status, body: { Error: message } };
}

/** Serves POST routes that take and give JSON. */
export async function listenForJson({
  listen,
  tlsDir,
  routes,
  log,
}: JsonEndpointOptions): Promise<HttpEndpoint> {
  const listener: RequestListener = (request, response) => {
    void answer(routes, request)
      .catch((error: unknown) => failure(500, messageOf(error)))
      .then(({ status = 200, location, body }) => {
        // The scheduler logs only the status.
        if (status >= 400 && status !== 503) log.warn({ status, reply: body }, 'refused a request');
        // A new connection may reach a replica that can serve.
        const connection = status === 503 ? { connection: 'close' } : {};
        response.writeHead(status, {
          'content-type': 'application/json',
          ...connection,
          ...(location && { location }),
        });
        response.end(JSON.stringify(body));
      });
  };
  const server =
    tlsDir === undefined ? http.createServer(listener) : await secureServer(tlsDir, listener, log);
  // Go keeps an idle connection for 90 s, and does not repeat a POST that meets one being closed.
  server.keepAliveTimeout = 120_000;
  return HttpEndpoint.start(server, listen);
}

async function secureServer(dir: string, listener: RequestListener, log: Logger): Promise<https.Server> {
  const file = (name: string): Promise<Buffer> => readFile(join(dir, name));
  const read = async (): Promise<https.ServerOptions> => ({
    cert: await file('tls.crt'),
    key: await file('tls.key'),
    ca: await file('ca.crt'),
  });
  try {
    const server = https.createServer(
      { ...(await read()), requestCert: true, rejectUnauthorized: true },
      listener,
    );
    // kubelet renews a Secret's files in place.
    const timer = setInterval(() => {
      read()
        .then((options) => server.setSecureContext(options))
        .catch((error: unknown) =>
          log.warn({ reason: messageOf(error) }, "cannot reload the extender's certificates"),
        );
    }, TLS_REFRESH_MS).unref();
    return server.on('close', () => clearInterval(timer));
  } catch (cause) {
    throw new RationError(
      'invalid',
      `cannot use tls.crt, tls.key and ca.crt in ${dir}: ${messageOf(cause)}`,
      { cause },
    );
  }
}

async function answer(routes: ReadonlyMap<string, JsonRoute>, request: IncomingMessage): Promise<JsonReply> {
  const route = routes.get((request.url ?? '').replace(/\?.*/s, ''));
  if (!route) return failure(404, `not found; try ${[...routes.keys()].join(', ')}`);
  if (request.method !== 'POST') return failure(405, 'only POST is served');
  const text = await readBody(request);
  if (text === undefined)
    return failure(413, `the request is over ${MAX_BODY_BYTES / 2 ** 20} MiB; set nodeCacheCapable: true`);
  let body: unknown;
  try {
    body = JSON.parse(text);
  } catch {
    // A JSON error quotes its input, which may be a pod's environment.
    return failure(400, 'the request is not JSON');
  }
  return route(body);
}

/** Undefined as soon as the body is known to be too large. The rest is then discarded, so that the caller gets the reply. */
async function readBody(request: IncomingMessage): Promise<string | undefined> {
  if (Number(request.headers['content-length']) > MAX_BODY_BYTES) return undefined;
  const chunks = request.iterator({ destroyOnReturn: false });
  const text = await textBounded(chunks, 'the request', MAX_BODY_BYTES).catch(ignoring('invalid'));
  request.resume();
  return text;
}
