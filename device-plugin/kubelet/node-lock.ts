import { type FileHandle, mkdir } from 'node:fs/promises';
import { isLockOn, tryLock } from '../../shared/checkpoint/file-lock.js';
import { RESOURCE_KINDS } from '../../shared/gpu/resources.js';
import { listenerAt } from '../../shared/node/socket-listener.js';
import { backoffDelay, messageOf, pause, RationError, type Service } from '../../shared/service/index.js';
import type { PodCache } from '../allocations/pod-cache.js';
import { describeAgent, lockerOf, type OtherAgent } from './other-agent.js';
import type { PluginFolder } from './plugin-folder.js';

const POLL = { initialMs: 20, maxMs: 1000 };

export interface NodeLockOptions {
  folder: PluginFolder;
  cdiDir: string;
  pods: Pick<PodCache, 'cached'>;
  /** How long another agent must have been gone, and how often a lock on a replaced folder is taken again. */
  periodMs: number;
}

/**
 * Keeps the node to one GPU agent, whatever their state folders. It locks the two folders that agents would fight
 * over: kubelet's for plugins, and the runtime's for CDI specs. Release 0.1.0 takes no lock, and is known by its sockets.
 */
export class NodeLock {
  readonly #service: Service;
  readonly #options: NodeLockOptions;
  readonly #locks = new Map<string, FileHandle>();

  constructor(service: Service, options: NodeLockOptions) {
    this.#service = service;
    this.#options = options;
  }

  /** Waits until no other agent serves the node, and then holds it until the service stops. `onWait` is called once, if at all. */
  async acquire(onWait: () => Promise<void>): Promise<void> {
    this.#service.onStop(() => this.#unlock());
    const other = await this.#tryLock();
    if (other) {
      await onWait();
      await this.#waitFor(other);
    }
    const keeping = this.#keep();
    this.#service.onStop(() => keeping);
  }

  /** For an agent that already serves, and finds one that will not give way. Started again, it waits. */
  async giveWayTo(other: OtherAgent): Promise<void> {
    const reason = `${await this.#describe(other)}, so this one stops. Remove one of the two`;
    if (this.#service.signal.aborted) return;
    this.#service.log.error({ reason }, 'giving way to another GPU agent');
    this.#service.fail(new RationError('locked', reason));
  }

  async #waitFor(first: OtherAgent): Promise<void> {
    const { log, readiness, signal } = this.#service;
    const { folder, periodMs } = this.#options;
    const began = performance.now();
    let [last, seenAt] = [first, began];
    const report = async (): Promise<void> => {
      const reason = `${await this.#describe(last)}; this one waits until it has gone. Remove one of the two`;
      readiness.set('agent', reason);
      log.warn({ reason }, 'giving way to another GPU agent');
    };
    await report();
    for (let polls = 1; ; polls++) {
      await pause(backoffDelay(POLL, polls), signal);
      signal.throwIfAborted();
      const other = await this.#tryLock();
      // An agent has no socket while kubelet is away.
      const mayBeHidden =
        !other && !this.#folders.includes(last.path) && !(await listenerAt(folder.kubeletSocket));
      if (other || mayBeHidden) seenAt = performance.now();
      // An agent that restarts, or its successor, comes first. One that was seen for only a moment was exiting.
      else if (performance.now() - seenAt >= Math.min(periodMs, seenAt - began)) break;
      await this.#unlock();
      const isNew = other && (other.pid !== last.pid || other.path !== last.path);
      last = other ?? last;
      if (isNew) await report();
    }
    readiness.set('agent', 'starting');
    log.info('the other GPU agent has gone');
  }

  async #keep(): Promise<void> {
    const { signal } = this.#service;
    // A waiting agent holds a free lock for a moment at each poll.
    for (let wasTaken = false; ;) {
      await pause(this.#options.periodMs, signal);
      if (signal.aborted) return;
      const other = await this.#lockFolders();
      if (other && wasTaken) return this.giveWayTo(other);
      wasTaken = other !== undefined;
    }
  }

  /** Takes all the locks, or none and gives the agent that is in the way. */
  async #tryLock(): Promise<OtherAgent | undefined> {
    for (const socket of RESOURCE_KINDS.flatMap((kind) => this.#options.folder.sockets(kind))) {
      const listener = await listenerAt(socket);
      if (listener) return listener;
    }
    const locker = await this.#lockFolders();
    if (locker) await this.#unlock();
    return locker;
  }

  async #lockFolders(): Promise<OtherAgent | undefined> {
    for (const path of this.#folders) {
      try {
        const held = this.#locks.get(path);
        if (held && isLockOn(path, held)) continue;
        this.#locks.delete(path);
        await held?.close();
        if (path === this.#options.cdiDir) await mkdir(path, { recursive: true });
        const lock = await tryLock(path, 'r');
        if (!lock) return await lockerOf(path);
        this.#locks.set(path, lock);
      } catch (error) {
        // Whatever needs the folder reports why it cannot be used.
        this.#service.log.debug({ path, reason: messageOf(error) }, 'cannot lock a folder');
      }
    }
    return undefined;
  }

  async #unlock(): Promise<void> {
    const locks = [...this.#locks.values()];
    this.#locks.clear();
    await Promise.all(locks.map((lock) => lock.close()));
  }

  get #folders(): string[] {
    return [this.#options.folder.path, this.#options.cdiDir];
  }

  #describe(other: OtherAgent): Promise<string> {
    return describeAgent(other, this.#options.pods.cached());
  }
}
