import { randomBytes } from 'node:crypto';
import { pause } from '../service/backoff.js';
import type { Logger } from '../service/logger.js';
import { messageOf } from '../service/ration-error.js';
import { KubeApiError, retryAfterOf } from './api-error.js';
import type { KubeClient } from './kube-client.js';
import { WorkQueue } from './work-queue.js';

export interface EventSubject {
  kind: 'Pod' | 'Node';
  /** Empty for a node. */
  namespace: string;
  name: string;
  uid: string;
}

export interface KubeEvent {
  type: 'Normal' | 'Warning';
  /** One word in UpperCamelCase. */
  reason: string;
  message: string;
}

export interface EventRecorderOptions {
  client: KubeClient;
  /** Shown in the From column of `kubectl describe`. */
  component: string;
  nodeName: string;
  log: Logger;
}

interface QueuedEvent {
  /** Which object it is about. */
  subject: string;
  path: string;
  body: object;
  failures: number;
  /** How often it failed although the API server accepted the next Event. */
  ownFailures: number;
}

const MAX_BACKLOG = 1000;
/** An object with more Events waiting than this is flooding: they go last, and are dropped first. */
const FLOOD_ABOVE = 8;
const MAX_MESSAGE = 1024;
/** After this many failures, later Events may overtake an Event. */
const OVERTAKE_AFTER = 3;
const MAX_OWN_FAILURES = 5;

/**
 * Sends Events in the background and in order, and keeps them while the API server is unreachable. Neither a flood
 * about one object nor an Event that keeps failing, as behind a broken admission webhook, blocks the others.
 */
export class EventRecorder {
  readonly #options: EventRecorderOptions;
  /** Oldest first. */
  readonly #backlog = new Set<QueuedEvent>();
  /** How many Events wait, by subject. */
  readonly #counts = new Map<string, number>();
  readonly #abort = new AbortController();
  readonly #queue = new WorkQueue<'backlog'>({
    work: () => this.#flush(),
    onError: (_, err) => this.#options.log.error({ err }, 'cannot send Events'),
    backoff: { initialMs: 250, maxMs: 10_000 },
  });

  constructor(options: EventRecorderOptions) {
    this.#options = options;
  }

  /** Logs the event and sends it. Every call makes one Event, so call it only when something has changed. */
  record({ kind, namespace, name, uid }: EventSubject, { type, reason, message }: KubeEvent): void {
    const { component, nodeName, log } = this.#options;
    log[type === 'Warning' ? 'warn' : 'info'](
      { [kind.toLowerCase()]: namespace ? `${namespace}/${name}` : name, reason },
      message,
    );
    if (this.#backlog.size >= MAX_BACKLOG) {
      log.warn('too many Events wait; dropped one');
      if (!this.#makeRoom()) return;
    }
    const subject = `${namespace}/${name}/${uid}`;
    this.#counts.set(subject, this.#countOf(subject) + 1);
    const now = new Date();
    // The name is fixed here, so that a repeat after a lost reply is refused, not doubled.
    const suffix = now.getTime().toString(16) + randomBytes(3).toString('hex');
    this.#backlog.add({
      subject,
      path: `/api/v1/namespaces/${encodeURIComponent(namespace || 'default')}/events`,
      body: {
        apiVersion: 'v1',
        kind: 'Event',
        metadata: { name: `${name.slice(0, 200).replace(/[.-]+$/, '')}.${suffix}` },
        involvedObject: { apiVersion: 'v1', kind, namespace, name, uid },
        type,
        reason,
        message: message.length > MAX_MESSAGE ? `${message.slice(0, MAX_MESSAGE - 1)}…` : message,
        source: { component, host: nodeName },
        firstTimestamp: now.toISOString(),
        lastTimestamp: now.toISOString(),
        count: 1,
      },
      failures: 0,
      ownFailures: 0,
    });
    // With older Events waiting, a flush is running or backing off, and `add` would cancel the back-off.
    if (this.#backlog.size === 1) this.#queue.add('backlog');
  }

  /** Gives the waiting Events a last second to arrive. */
  async stop(): Promise<void> {
    const timer = setTimeout(() => this.#abort.abort(), 1000);
    this.#queue.add('backlog');
    await this.#queue.idle();
    await this.#queue.stop();
    clearTimeout(timer);
  }

  #countOf(subject: string): number {
    return this.#counts.get(subject) ?? 0;
  }

  #oldest(matches: (event: QueuedEvent) => boolean = () => true): QueuedEvent | undefined {
    for (const event of this.#backlog) if (matches(event)) return event;
    return undefined;
  }

  #next(): QueuedEvent | undefined {
    return this.#oldest(({ subject }) => this.#countOf(subject) <= FLOOD_ABOVE) ?? this.#oldest();
  }

  /** Drops the oldest Event of the largest flood, or else one that keeps failing. Returns whether there was one. */
  #makeRoom(): boolean {
    const most = Math.max(FLOOD_ABOVE + 1, ...this.#counts.values());
    const dropped =
      this.#oldest(({ subject }) => this.#countOf(subject) === most) ??
      this.#oldest(({ failures }) => failures >= OVERTAKE_AFTER);
    if (dropped) this.#remove(dropped);
    return dropped !== undefined;
  }

  #remove(event: QueuedEvent): void {
    if (!this.#backlog.delete(event)) return;
    const left = this.#countOf(event.subject) - 1;
    if (left > 0) this.#counts.set(event.subject, left);
    else this.#counts.delete(event.subject);
  }

  async #flush(): Promise<'retry' | 'done'> {
    for (let event = this.#next(); event; event = this.#next()) {
      if (await this.#send(event)) continue;
      if (event.failures < OVERTAKE_AFTER || !(await this.#sendPast(event))) return 'retry';
      if (++event.ownFailures < MAX_OWN_FAILURES) return 'retry';
      this.#remove(event);
      this.#options.log.warn({ path: event.path }, 'dropped an Event on which the API server keeps failing');
    }
    return 'done';
  }

  /**
   * Sends the other Events until one fails, so an outage costs one more request for each back-off. The least tried go
   * first, and those of the failing Event's namespace count as tried already. Among equals, floods go last. Returns whether any was sent.
   */
  async #sendPast(failing: QueuedEvent): Promise<boolean> {
    const rank = ({ path, failures, subject }: QueuedEvent): number =>
      failures +
      (path === failing.path ? MAX_OWN_FAILURES : 0) +
      (this.#countOf(subject) > FLOOD_ABOVE ? 0.5 : 0);
    let sentAny = false;
    for (;;) {
      const [next] = [...this.#backlog]
        .filter((event) => event !== failing)
        .sort((a, b) => rank(a) - rank(b));
      if (!next || !(await this.#send(next))) return sentAny;
      sentAny = true;
    }
  }

  /** Returns whether the Event has left the backlog: accepted, or refused for good. */
  async #send(event: QueuedEvent): Promise<boolean> {
    const { client, log } = this.#options;
    try {
      await client.request('POST', event.path, { body: event.body, signal: this.#abort.signal });
    } catch (error) {
      const final = error instanceof KubeApiError && error.status < 500 && ![401, 429].includes(error.status);
      if (!final) {
        event.failures++;
        log.debug({ reason: messageOf(error) }, 'cannot send an Event; will try again');
        // The client holds back only this namespace's Events, and an overloaded server means them all.
        if (retryAfterOf(error) > 0) await pause(retryAfterOf(error), this.#abort.signal);
        return false;
      }
      if (error.status !== 409) log.warn({ reason: error.message }, 'the API server refused an Event');
    }
    this.#remove(event);
    return true;
  }
}
