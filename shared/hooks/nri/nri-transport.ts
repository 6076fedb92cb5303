import { backoffDelay, pause } from '../../service/backoff.js';
import type { Logger } from '../../service/logger.js';
import type { Lifecycle } from '../lifecycle/lifecycle.js';
import { type Handlers, loadNriApi, type NriApi, NriConnection } from './connection.js';
import { RequestDecoder } from './decoder.js';
import { pluginHandlers } from './plugin.js';

interface NriTransportOptions {
  name: string;
  index: string;
  socket: string | undefined;
  lifecycle: Lifecycle;
  log: Logger;
  /** Called after the first attempt, and when NRI comes or goes. */
  onChange: () => void;
}

/** The runtime allows 5 s for registration, and 2 s each for the two calls that follow. */
const HANDSHAKE_MS = 10_000;
/** Nothing waits for a disconnected plugin, so a runtime that restarts is redialled eagerly. */
const EAGER_RETRY_MS = 50;
const EAGER_FOR_MS = 30_000;
const RETRY_MS = 2000;
/** No container starts while the runtime lists them all for a plugin, so a set-up that keeps failing is tried seldom. */
const SET_UP_RETRY = { initialMs: 250, maxMs: 30_000 };
const SET_UP_ADVICE = "; if that lasts, look for pods with MiBs of environment, arguments or labels";

/** Keeps a plugin connected to the runtime, whenever that offers NRI. */
export class NriTransport {
  readonly #options: NriTransportOptions;
  #state: { kind: 'untried' | 'connected' } | { kind: 'disconnected'; reason: string } = { kind: 'untried' };
  #eventCount = 0;

  constructor(options: NriTransportOptions) {
    this.#options = options;
  }

  get isConnected(): boolean {
    return this.#state.kind === 'connected';
  }

  get wasTried(): boolean {
    return this.#state.kind !== 'untried';
  }

  /** Why it is not connected. */
  get reason(): string {
    return this.#state.kind === 'disconnected' ? this.#state.reason : 'connecting';
  }

  /** How many calls the runtime has made. */
  get eventCount(): number {
    return this.#eventCount;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { socket } = this.#options;
    if (socket === undefined) {
      this.#setDisconnected('it is turned off');
      return;
    }
    const api = loadNriApi();
    const stopped = (): boolean => signal.aborted;
    let [lostAt, failedSetUps] = [-Infinity, 0];
    while (!stopped()) {
      const callsBefore = this.#eventCount;
      const why = await this.#session(socket, api, signal);
      if (stopped()) return;
      if (this.isConnected) lostAt = performance.now();
      const hasSetUpFailed = !this.isConnected && this.#eventCount > callsBefore;
      failedSetUps = hasSetUpFailed ? failedSetUps + 1 : 0;
      const fix = why === 'ENOENT' ? '; enable NRI in the runtime, and mount its folder' : '';
      this.#setDisconnected(`${socket}: ${why}${hasSetUpFailed ? SET_UP_ADVICE : fix}`);
      const redialMs = performance.now() - lostAt < EAGER_FOR_MS ? EAGER_RETRY_MS : RETRY_MS;
      await pause(hasSetUpFailed ? backoffDelay(SET_UP_RETRY, failedSetUps) : redialMs, signal);
    }
  }

  /** Gives the reason for its end. */
  async #session(socket: string, api: NriApi, signal: AbortSignal): Promise<string> {
    const { name, index, lifecycle, log, onChange } = this.#options;
    let isOpen = true;
    const handlers = pluginHandlers(lifecycle, new RequestDecoder(api), () => {
      if (!isOpen) return;
      if (!connection.finishSetUp()) {
        connection.close("the node's containers were not taken in within the runtime's time limit");
        return;
      }
      clearTimeout(timer);
      this.#state = { kind: 'connected' };
      log.info({ runtime: lifecycle.runtime }, 'NRI is in use');
      onChange();
    });
    const connection = new NriConnection(socket, api, { name, index }, this.#counted(handlers));
    const timer = setTimeout(() => connection.close('the runtime did not set the plugin up'), HANDSHAKE_MS);
    const stop = (): void => connection.close('stopping');
    signal.addEventListener('abort', stop);
    const why = await connection.closed;
    isOpen = false;
    signal.removeEventListener('abort', stop);
    clearTimeout(timer);
    return why;
  }

  #counted(handlers: Handlers): Handlers {
    return new Map(
      [...handlers].map(([method, handle]) => [
        method,
        (request: unknown) => {
          this.#eventCount++;
          return handle(request);
        },
      ]),
    );
  }

  #setDisconnected(reason: string): void {
    const isChange = this.#state.kind !== 'disconnected';
    this.#state = { kind: 'disconnected', reason };
    if (!isChange) return;
    this.#options.log.warn({ reason }, 'NRI is not in use');
    this.#options.onChange();
  }
}
