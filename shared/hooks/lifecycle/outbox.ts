import type { CriClient, LinuxResources } from '../../cri/index.js';
import { WorkQueue } from '../../kube/work-queue.js';
import type { Logger } from '../../service/logger.js';
import { codeOf, messageOf } from '../../service/ration-error.js';
import type { ContainerChange } from './change.js';
import { PendingChanges } from './pending-changes.js';

export interface Update {
  id: string;
  resources: LinuxResources;
}

interface OutboxOptions {
  cri: Pick<CriClient, 'updateResources'>;
  log: Logger;
  /** Whether a container has been created and not started. */
  isStarting: (id: string) => boolean;
  onSent: (update: Update) => void;
}

/**
 * Gets each change to the runtime once: in the reply to the NRI event whose hook made it, else by CRI.
 * NRI's own call for updates is never used, because it can deadlock containerd before NRI 0.12.1.
 */
export class Outbox {
  readonly #options: OutboxOptions;
  readonly #pending = new PendingChanges();
  /** By container. `dropped` is set if it stops meanwhile. */
  readonly #sending = new Map<string, { dropped: boolean }>();
  readonly #problems = new Map<string, string>();
  readonly #queue: WorkQueue<string>;
  /** For each reply under way, the containers that its hooks have changed. */
  readonly #replies = new Set<Set<string>>();

  constructor(options: OutboxOptions) {
    this.#options = options;
    this.#queue = new WorkQueue({
      work: (id) => this.#send(id),
      onError: (id, error) => {
        const reason = messageOf(error);
        if (reason !== this.#problems.get(id))
          options.log.warn({ container: id, reason }, 'cannot update a container; will try again');
        this.#problems.set(id, reason);
      },
      concurrency: 4,
      backoff: { initialMs: 100, maxMs: 10_000 },
    });
  }

  /** The containers whose changes have not arrived, and why, if a send has failed. */
  get waiting(): { containerId: string; problem: string | null }[] {
    return [...new Set([...this.#pending.ids(), ...this.#sending.keys()])].map((containerId) => ({
      containerId,
      problem: this.#problems.get(containerId) ?? null,
    }));
  }

  waitingFor(id: string): { problem: string | null } | undefined {
    return this.#pending.has(id) || this.#sending.has(id)
      ? { problem: this.#problems.get(id) ?? null }
      : undefined;
  }

  add(controller: string, id: string, change: ContainerChange): void {
    this.#pending.add(controller, id, change);
    for (const changed of this.#replies) changed.add(id);
    this.release(id);
  }

  /** Queues a container's changes to be sent, if they can be sent now. */
  release(id: string): void {
    this.#queue.add(id);
  }

  /** Clears a container's changes, and gives them. */
  withdraw(id: string): ContainerChange | undefined {
    const sending = this.#sending.get(id);
    if (sending) sending.dropped = true;
    this.#problems.delete(id);
    return this.#pending.take(id)?.change;
  }

  /** Runs `hooks`, and gives the updates for the reply to them. CRI sends nothing in the meantime. */
  async collect(hooks: () => Promise<void>): Promise<Update[]> {
    // The runtime applies a reply's updates before it goes on, so an earlier backlog would delay an unrelated pod.
    const changed = new Set<string>();
    this.#replies.add(changed);
    try {
      await hooks();
      // A reply could overtake a CRI call for the same container, and be undone by it. One that CRI has refused
      // stays with CRI, because a runtime does not report whether an update in a reply failed.
      return this.#pending
        .ids()
        .filter((id) => changed.has(id))
        .filter((id) => !this.#options.isStarting(id) && !this.#sending.has(id) && !this.#problems.has(id))
        .map((id) => ({ id, resources: this.#pending.take(id)?.change.resources ?? {} }));
    } finally {
      this.#replies.delete(changed);
      for (const id of this.#pending.ids()) this.release(id);
    }
  }

  stop(): Promise<void> {
    return this.#queue.stop();
  }

  async #send(id: string): Promise<'done'> {
    const { cri, isStarting, onSent } = this.#options;
    // Between making a container's cgroup and marking it as running, containerd accepts an update and applies none.
    if (this.#replies.size > 0 || isStarting(id)) return 'done';
    const taken = this.#pending.take(id);
    if (!taken) return 'done';
    const { resources = {} } = taken.change;
    const sending = { dropped: false };
    this.#sending.set(id, sending);
    try {
      await cri.updateResources(id, resources);
      onSent({ id, resources });
    } catch (error) {
      if (!sending.dropped && codeOf(error) !== 'not-found') {
        taken.putBack();
        throw error;
      }
    } finally {
      this.#sending.delete(id);
    }
    this.#problems.delete(id);
    return 'done';
  }
}
