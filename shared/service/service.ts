import { setMaxListeners } from 'node:events';
import { Gauge, Registry } from 'prom-client';
import type { Caller } from './caller.js';
import { HttpEndpoint, type Route } from './http-endpoint.js';
import type { ListenAddress } from './listen-address.js';
import type { Logger } from './logger.js';
import { messageOf, type RationError } from './ration-error.js';
import { Readiness } from './readiness.js';
import { serveStatusSocket } from './status-socket.js';

/** Who may read what names pods: only callers in the agent's own network namespace, or all that can connect. */
export type MetricsAccess = 'local' | 'any';

const LOCAL_ONLY =
  "metrics name every namespace's pods, so only local callers may read them; see --metrics-access\n";

/** How often a deleted status socket is looked for. */
const REPAIR_MS = 10_000;

export interface ServiceOptions {
  /** The kind of agent: `gpu` or `blkio`. */
  agent: string;
  /** Names the status socket. Defaults to `agent`. */
  instance?: string;
  stateDir: string;
  listen: ListenAddress;
  /** Defaults to `any`. */
  metricsAccess?: MetricsAccess;
  log: Logger;
}

/** What every agent needs: logs, metrics, probes, a status socket and an orderly stop. */
export class Service {
  readonly log: Logger;
  readonly stateDir: string;
  readonly instance: string;
  readonly registry = new Registry();
  readonly readiness = new Readiness();
  readonly #agent: string;
  readonly #metricsAccess: MetricsAccess;
  readonly #abort = new AbortController();
  readonly #cleanups: (() => unknown)[] = [];
  readonly #routes = new Map<string, Route>();
  #http: HttpEndpoint | undefined;
  #status: (() => unknown) | undefined;

  private constructor(options: ServiceOptions) {
    this.log = options.log;
    this.stateDir = options.stateDir;
    this.#agent = options.agent;
    this.#metricsAccess = options.metricsAccess ?? 'any';
    this.instance = options.instance ?? options.agent;
    setMaxListeners(0, this.signal);
    this.readiness.set('agent', 'starting');
    const ready: Gauge<'agent'> = new Gauge({
      name: 'ration_agent_ready',
      help: '1 while the agent is ready, and 0 while /readyz names a problem.',
      labelNames: ['agent'],
      registers: [this.registry],
      collect: () => ready.set({ agent: this.#agent }, Number(this.readiness.problems().length === 0)),
    });
    this.route('/healthz', () => ({ body: 'ok\n' }));
    this.route('/readyz', (caller) => {
      const problems = this.readiness.problems();
      if (problems.length === 0) return { body: 'ok\n' };
      // A problem may name a pod or a claim.
      return { status: 503, body: `${this.#admits(caller) ? problems.join('\n') : 'not ready'}\n` };
    });
    this.route(
      '/metrics',
      this.guarded(async () => ({
        contentType: this.registry.contentType,
        body: await this.registry.metrics(),
      })),
    );
  }

  /** Listens at once, and is not ready until `launch` has finished. */
  static async listen(options: ServiceOptions): Promise<Service> {
    const service = new Service(options);
    const http = await HttpEndpoint.listen(options.listen, service.#routes);
    service.#http = http;
    service.onStop(() => http.close());
    return service;
  }

  /** Aborts when the service begins to stop. */
  get signal(): AbortSignal {
    return this.#abort.signal;
  }

  get port(): number | undefined {
    return this.#http?.port;
  }

  route(path: string, route: Route): void {
    this.#routes.set(path, route);
  }

  /** Keeps a route that names pods to the callers that `metricsAccess` admits. */
  guarded(route: Route): Route {
    return (caller) => (this.#admits(caller) ? route(caller) : { status: 403, body: LOCAL_ONLY });
  }

  #admits({ isLocal }: Caller): boolean {
    return isLocal || this.#metricsAccess === 'any';
  }

  /** Clean-ups run after `signal` has aborted, last registered first. They must leave limits in place. */
  onStop(cleanup: () => unknown): void {
    this.#cleanups.push(cleanup);
  }

  /** Runs an agent's start-up. If that fails, whatever it had begun is stopped. */
  async launch(start: (service: Service) => Promise<unknown>): Promise<void> {
    try {
      await start(this);
    } catch (error) {
      await this.stop();
      throw error;
    }
    this.readiness.set('agent', undefined);
  }

  /**
   * Answers `ration status`. This takes the socket over, so call it only while holding the agent's
   * checkpoint: then an old and a new agent never have it at once. A second call replaces `status`.
   */
  async serveStatus(status: () => unknown): Promise<void> {
    const isServing = this.#status !== undefined;
    this.#status = status;
    if (isServing) return;
    const socket = await serveStatusSocket(this.stateDir, this.instance, async () => {
      const problems = this.readiness.problems();
      const ready = problems.length === 0;
      return { agent: this.#agent, instance: this.instance, ready, problems, status: await this.#status?.() };
    });
    const timer = setInterval(() => {
      void socket
        .repair()
        .then(() => undefined, messageOf)
        .then((problem) => this.readiness.set('status socket', problem));
    }, REPAIR_MS).unref();
    this.onStop(() => {
      clearInterval(timer);
      return socket.close();
    });
  }

  /** Aborts `signal` and runs no clean-up yet, so that a start-up that is still waiting can give up first. */
  interrupt(): void {
    this.readiness.set('agent', 'stopping');
    this.#abort.abort();
  }

  /** For an agent that must not go on. As `interrupt`, with `error` as the reason of `signal`. */
  fail(error: RationError): void {
    this.readiness.set('agent', error.message);
    this.#abort.abort(error);
  }

  async stop(): Promise<void> {
    this.interrupt();
    for (const cleanup of this.#cleanups.splice(0).reverse()) {
      try {
        await cleanup();
      } catch (err) {
        this.log.error({ err }, 'a clean-up failed');
      }
    }
  }
}
