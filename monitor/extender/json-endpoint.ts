import { readFile } from 'node:fs/promises';
import http, { type IncomingMessage, type RequestListener, type ServerOptions } from 'node:http';
import https from 'node:https';
import { join } from 'node:path';
import { limitConnections } from '../../shared/service/connection-limit.js';
import { HttpEndpoint } from '../../shared/service/http-endpoint.js';
import {
  codeOf,
  type ListenAddress,
  type Logger,
  messageOf,
  RationError,
} from '../../shared/service/index.js';
import { type Call, Exchange, failure, type JsonReply, MAX_BODY_BYTES } from './exchange.js';
import { RequestMemory } from './request-memory.js';
import { Turns } from './turns.js';

const TLS_REFRESH_MS = 60_000;
/** For all requests and replies that are under way. */
export const MAX_HELD_BYTES = 2 * MAX_BODY_BYTES;
export const MAX_CONNECTIONS = 512;
/** For a request to arrive whole. The scheduler gives up after 5 s. */
const ARRIVAL_MS = 10_000;
/** Refusals with one status are logged at most this often. */
const LOG_INTERVAL_MS = 1000;

/** An `invalid` error is answered with 400. */
export type JsonRoute = (call: Call) => Promise<JsonReply>;

interface JsonEndpointOptions {
  listen: ListenAddress;
  /** Holds tls.crt, tls.key and ca.crt. With it, only callers with a certificate from that CA get in. */
  tlsDir: string | undefined;
  routes: ReadonlyMap<string, JsonRoute>;
  log: Logger;
  arrivalMs?: number;
}

/** Serves POST routes that take and give JSON, to callers that may be hostile. */
export async function listenForJson({
  listen,
  tlsDir,
  routes,
  log,
  arrivalMs = ARRIVAL_MS,
}: JsonEndpointOptions): Promise<HttpEndpoint> {
  const memory = new RequestMemory(MAX_HELD_BYTES);
  const turns = new Turns();
  const loggedAt = new Map<number, number>();
  // The scheduler logs only the status.
  function logRefusal({ status = 200, text }: JsonReply): void {
    const now = performance.now();
    if (status < 400 || status === 503 || now - (loggedAt.get(status) ?? -Infinity) < LOG_INTERVAL_MS) return;
    loggedAt.set(status, now);
    log.warn({ status, reply: text.join('') }, 'refused a request');
  }

  async function answer(request: IncomingMessage, exchange: Exchange): Promise<JsonReply> {
    const route = routes.get((request.url ?? '').replace(/\?.*/s, ''));
    if (!route) return failure(404, `not found; try ${[...routes.keys()].join(', ')}`);
    if (request.method !== 'POST') return failure(405, 'only POST is served');
    const { caller, signal } = exchange;
    const size = await exchange.arrived();
    if (size !== undefined && !signal.aborted) await turns.wait(caller, size, signal);
    signal.throwIfAborted();
    return route(exchange);
  }

  const listener: RequestListener = (request, response) => {
    // Node goes on through the requests that it has read from a connection that is closed.
    if (request.socket.destroyed) return;
    const exchange = new Exchange(request, response, memory, logRefusal);
    answer(request, exchange)
      .then((reply) => exchange.reply(reply))
      .catch((error: unknown) =>
        exchange.reply(failure(codeOf(error) === 'invalid' ? 400 : 500, messageOf(error))),
      );
  };
  const timeouts = {
    headersTimeout: arrivalMs,
    requestTimeout: arrivalMs,
    connectionsCheckingInterval: arrivalMs,
  };
  const server =
    tlsDir === undefined
      ? http.createServer(timeouts, listener)
      : await secureServer(tlsDir, timeouts, listener, log);
  limitConnections(server, MAX_CONNECTIONS);
  // Go keeps an idle connection for 90 s, and does not repeat a POST that meets one being closed.
  server.keepAliveTimeout = 120_000;
  return HttpEndpoint.start(server, listen);
}

async function secureServer(
  dir: string,
  timeouts: ServerOptions,
  listener: RequestListener,
  log: Logger,
): Promise<https.Server> {
  const file = (name: string): Promise<Buffer> => readFile(join(dir, name));
  const read = async (): Promise<https.ServerOptions> => ({
    cert: await file('tls.crt'),
    key: await file('tls.key'),
    ca: await file('ca.crt'),
  });
  try {
    const server = https.createServer(
      { ...timeouts, ...(await read()), requestCert: true, rejectUnauthorized: true },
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
