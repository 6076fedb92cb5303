import type { CriClient } from '../cri/index.js';
import { pause } from '../service/backoff.js';
import { coalesce } from '../service/coalesce.js';
import type { Logger } from '../service/logger.js';
import { messageOf, RationError } from '../service/ration-error.js';
import { ContainerPoller } from './container-poller.js';
import type { Changes, HookController, HookContainer } from './lifecycle/controller.js';
import type { HooksStatus } from './hooks-status.js';
import { Lifecycle } from './lifecycle/lifecycle.js';
import { NriTransport } from './nri/nri-transport.js';
import type { Update } from './lifecycle/outbox.js';

export interface HooksOptions {
  /** The NRI plugin's name: letters, digits and `_.+-`. */
  name: string;
  /** Two digits; the runtime calls lower ones first. Default `90`. */
  index?: string;
  /** Usually `DEFAULT_NRI_SOCKET`. If absent, NRI is not used. */
  nriSocket?: string | undefined;
  cri: Pick<CriClient, 'list' | 'listPods' | 'updateResources' | 'version'>;
  log: Logger;
  /** How often containers are listed while NRI is off. Default 2,000. */
  pollMs?: number;
}

/** An event can slip between a plugin's synchronisation and its subscription. */
const POLL_WITH_NRI_MS = 30_000;

/** Calls controllers through a container's life: by NRI while the runtime offers it, else by CRI. */
export class Hooks {
  readonly #options: HooksOptions;
  readonly #lifecycle: Lifecycle;
  readonly #poller: ContainerPoller;
  readonly #nri: NriTransport;
  #signal: AbortSignal | undefined;
  #isSynchronized = false;
  #listProblem: string | undefined;

  /** Lists containers now, as when a pod's status shows a new one. It never rejects. */
  readonly refresh = coalesce(() => this.#poll());

  constructor(options: HooksOptions) {
    const { name, index = '90', nriSocket, cri, log } = options;
    if (!/^[\w.+-]+$/.test(name) || !/^\d\d$/.test(index)) {
      const rule = 'a name has letters, digits and _.+-, and an index two digits';
      throw new RationError('invalid', `"${index}-${name}" cannot name an NRI plugin: ${rule}`);
    }
    this.#options = options;
    this.#lifecycle = new Lifecycle(cri, log, (update) => this.#afterUpdate(update));
    this.#poller = new ContainerPoller(cri, this.#lifecycle);
    this.#nri = new NriTransport({
      ...{ name, index, socket: nriSocket, lifecycle: this.#lifecycle, log },
      onChange: () => {
        this.#isSynchronized = this.#nri.isConnected;
        this.#listProblem = undefined;
        if (!this.#nri.isConnected) void this.refresh();
      },
    });
  }

  /** Controllers are called in the order of their registration. The result also works outside hooks. */
  register(controller: HookController): Changes {
    if (this.#signal) throw new RationError('invalid', `register "${controller.name}" before the hooks run`);
    return this.#lifecycle.register(controller);
  }

  /** The containers that have not stopped. Without NRI they are followed only for a hook that can be called then. */
  containers(): HookContainer[] {
    return [...this.#lifecycle.containers.values()];
  }

  /** For readiness. NRI being off is no problem: see `status`. */
  get problem(): string | undefined {
    if (!this.#nri.wasTried) return 'connecting to NRI';
    if (this.#nri.isConnected || !this.#needsList) return undefined;
    return this.#listProblem ?? (this.#isSynchronized ? undefined : 'containers are not listed yet');
  }

  status(): HooksStatus {
    const { controllers, outbox } = this.#lifecycle;
    const pending = outbox.waiting;
    if (this.#nri.isConnected) return { transport: 'nri', reason: null, lost: [], pending };
    const lost = controllers
      .filter(({ preCreate, preStart, lostWithoutNri }) => lostWithoutNri ?? preCreate ?? preStart)
      .map((each) => each.lostWithoutNri ?? `${each.name} is not called before a container runs`);
    return { transport: 'cri', reason: this.#nri.reason, lost, pending };
  }

  /** One container's entry in `status().pending`, if it has one. */
  pendingUpdateOf(containerId: string): { problem: string | null } | undefined {
    return this.#lifecycle.outbox.waitingFor(containerId);
  }

  /** Runs until `signal` aborts, and never rejects. */
  async run(signal: AbortSignal): Promise<void> {
    this.#signal = signal;
    await Promise.all([this.#nri.run(signal), this.#keepPolling(signal)]);
    await this.refresh();
    await this.#lifecycle.outbox.stop();
  }

  get #needsList(): boolean {
    return this.#lifecycle.controllers.some(
      ({ postStart, postUpdate, postStop, synchronize }) =>
        postStart ?? postUpdate ?? postStop ?? synchronize,
    );
  }

  async #keepPolling(signal: AbortSignal): Promise<void> {
    const { pollMs = 2000 } = this.#options;
    for (let waited = pollMs; this.#needsList && !signal.aborted; waited += pollMs) {
      await pause(pollMs, signal);
      if (this.#nri.isConnected && waited < POLL_WITH_NRI_MS) continue;
      waited = 0;
      await this.refresh();
    }
  }

  async #poll(): Promise<void> {
    const nri = this.#nri;
    if (this.#signal?.aborted !== false || !nri.wasTried) return;
    try {
      if (!this.#needsList) {
        // Without a list, a container last seen as starting would never have its changes sent.
        if (!nri.isConnected) await this.#lifecycle.synchronize([]);
        this.#lifecycle.runtime ??= await this.#options.cri.version();
      } else if (this.#isSynchronized) {
        await this.#poller.catchUp(() => nri.eventCount);
      } else {
        const before = nri.eventCount;
        await this.#poller.synchronize(() => nri.eventCount === before);
        if (nri.eventCount === before) this.#isSynchronized = true;
      }
      this.#listProblem = undefined;
    } catch (error) {
      this.#listProblem = messageOf(error);
    }
  }

  /** With NRI the runtime itself reports an update that came by CRI. */
  #afterUpdate({ id, resources }: Update): void {
    const known = this.#lifecycle.containers.get(id);
    if (!known || this.#nri.isConnected) return;
    void this.#lifecycle.updated({ ...known, resources: { ...known.resources, ...resources } });
  }
}
