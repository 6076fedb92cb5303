import type { CriClient } from '../../cri/index.js';
import type { Logger } from '../../service/logger.js';
import { messageOf, RationError } from '../../service/ration-error.js';
import { type ContainerChange, parseChange } from './change.js';
import type { Changes, ContainerSpec, HookController, HookContainer, HookContext } from './controller.js';
import { Outbox, type Update } from './outbox.js';
import { type Runtime, whyUnsupported } from './runtime-support.js';

/** Three quarters of the 2 s after which a runtime, by default, drops a plugin. */
export const DEFAULT_BUDGET_MS = 1500;

type Call = (controller: HookController, context: HookContext) => void | Promise<void>;

/** Receives container events from NRI or from polling. It tracks each container, and calls the controllers in their order. */
export class Lifecycle {
  readonly outbox: Outbox;
  runtime: Runtime | undefined;
  /** The time that all controllers together have for one event. */
  budgetMs = DEFAULT_BUDGET_MS;
  readonly #log: Logger;
  readonly #controllers = new Map<HookController, Changes>();
  readonly #containers = new Map<string, HookContainer>();
  readonly #creating = new Set<string>();

  constructor(cri: Pick<CriClient, 'updateResources'>, log: Logger, onSent: (update: Update) => void) {
    this.#log = log;
    const isStarting = (id: string): boolean => this.#containers.get(id)?.state === 'created';
    this.outbox = new Outbox({ cri, log, isStarting, onSent });
  }

  get controllers(): HookController[] {
    return [...this.#controllers.keys()];
  }

  /** Those that have not stopped, by ID. */
  get containers(): ReadonlyMap<string, HookContainer> {
    return this.#containers;
  }

  register(controller: HookController): Changes {
    const { name } = controller;
    if (this.controllers.some((other) => other.name === name))
      throw new RationError('invalid', `a controller named "${name}" is registered already`);
    const changes: Changes = { record: (id, change) => this.#record(name, id, change) };
    this.#controllers.set(controller, changes);
    return changes;
  }

  /** Returns what is to be changed in the container itself. `specOf` is called only if a controller reads the spec. */
  async create(container: HookContainer, specOf: () => ContainerSpec): Promise<ContainerChange> {
    const { id } = container;
    this.#containers.set(id, container);
    this.#creating.add(id);
    try {
      await this.#callOrFail((each, context) => 
        each.preCreate?.(container, {
          ...context,
          get spec() {
            return specOf();
          },
        }),
      );
      return this.outbox.withdraw(id) ?? {};
    } catch (error) {
      this.#forget(id);
      throw error;
    } finally {
      this.#creating.delete(id);
    }
  }

  async start(container: HookContainer): Promise<void> {
    this.#containers.set(container.id, container);
    await this.#callOrFail((each, context) => each.preStart?.(container, context));
  }

  async started(container: HookContainer): Promise<void> {
    this.#containers.set(container.id, container);
    await this.#notify((each, context) => each.postStart?.(container, context));
    this.outbox.release(container.id);
  }

  async updated(container: HookContainer): Promise<void> {
    const known = this.#containers.get(container.id);
    if (!known) return;
    const current = { ...container, state: known.state };
    this.#containers.set(container.id, current);
    await this.#notify((each, context) => each.postUpdate?.(current, context));
  }

  async stopped(id: string): Promise<void> {
    const known = this.#containers.get(id);
    this.#forget(id);
    if (known)
      await this.#notify((each, context) => each.postStop?.({ ...known, state: 'stopped' }, context));
  }

  /** Replaces the known containers with `containers`, which are all that have not stopped. */
  async synchronize(containers: HookContainer[]): Promise<void> {
    const gone = new Set(this.#containers.keys());
    for (const container of containers) {
      gone.delete(container.id);
      this.#containers.set(container.id, container);
      this.outbox.release(container.id);
    }
    for (const id of gone) this.#forget(id);
    await this.#notify((each, context) => each.synchronize?.(containers, context));
  }

  #forget(id: string): void {
    this.#containers.delete(id);
    this.outbox.withdraw(id);
  }

  #record(controller: string, id: string, change: ContainerChange): void {
    try {
      const parsed = parseChange(change);
      const why = whyUnsupported(parsed, this.#creating.has(id), this.runtime);
      if (why) throw new RationError('unsupported', why);
      this.outbox.add(controller, id, parsed);
    } catch (cause) {
      if (!(cause instanceof RationError)) throw cause;
      throw new RationError(cause.code, `cannot change container ${id.slice(0, 13)}: ${cause.message}`);
    }
  }

  /** For an event that a controller may refuse. One that is late refuses it too. */
  #callOrFail(call: Call): Promise<void> {
    return this.#callEach(call, (error) => {
      throw error;
    });
  }

  #notify(call: Call): Promise<void> {
    return this.#callEach(call, ({ message }) => this.#log.error({ reason: message }, 'a hook failed'));
  }

  async #callEach(call: Call, onError: (error: RationError) => void): Promise<void> {
    const abort = new AbortController();
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise<Error>((resolve) => {
      timer = setTimeout(() => {
        abort.abort();
        // A controller that answers as soon as its signal aborts is in time.
        setImmediate(resolve, new Error(`no answer within ${this.budgetMs} ms`));
      }, this.budgetMs);
    });
    try {
      for (const [controller, changes] of this.#controllers) {
        try {
          const outcome = await Promise.race([call(controller, { changes, signal: abort.signal }), late]);
          if (outcome instanceof Error) throw outcome;
        } catch (cause) {
          onError(new RationError('unavailable', `${controller.name}: ${messageOf(cause)}`, { cause }));
        }
      }
    } finally {
      clearTimeout(timer);
    }
  }
}
