import { EventEmitter, once } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { WorkQueue } from '../shared/kube/index.js';
import type { Logger } from '../shared/service/index.js';

type Outcome = 'retry' | 'done';

interface PassQueueOptions {
  pass: (podUid: string) => Promise<Outcome>;
  /** How many volumes and cgroups a pass over the pod goes through. `undefined` once the pod is gone. */
  sizeOf: (podUid: string) => number | undefined;
  log: Logger;
}

/** A pod may have one pass in this time, which is some twenty times what the pass takes of a CPU. */
const PERIOD_MS = { base: 50, perItem: 10 };
/** A pod may run this far ahead of that rate, so only one that keeps changing is ever slowed. */
const BURST_MS = 10_000;

/** Runs passes fairly: pods take turns, each has a bounded part of the sidecar's time, and a starting container goes first. */
export class PassQueue {
  readonly #options: PassQueueOptions;
  readonly #queue: WorkQueue<string>;
  /** Emits a pod's UID when a pass over it starts, with the promise of that pass. */
  readonly #started = new EventEmitter().setMaxListeners(0);
  readonly #underWay = new Set<string>();
  /** By pod UID, the time until which its passes so far are paid for. */
  readonly #paidUntil = new Map<string, number>();
  #lastTurn: Promise<unknown> = Promise.resolve();

  constructor(options: PassQueueOptions) {
    this.#options = options;
    this.#queue = new WorkQueue({
      work: (uid) => this.#run(uid),
      onError: (uid, err) => options.log.error({ uid, err }, 'a pass failed'),
      restMs: (uid) => this.#charge(uid),
      concurrency: 16,
    });
  }

  add(podUid: string): void {
    this.#queue.add(podUid);
  }

  /** Resolves at the end of a pass that began after this call. It waits for no other pod. */
  async runNow(podUid: string): Promise<void> {
    const started = once(this.#started, podUid);
    this.#queue.addUrgent(podUid);
    await Promise.all(await started);
  }

  isUnderWay(podUid: string): boolean {
    return this.#underWay.has(podUid);
  }

  idle(): Promise<void> {
    return this.#queue.idle();
  }

  stop(): Promise<void> {
    return this.#queue.stop();
  }

  async #run(uid: string): Promise<Outcome> {
    // A pass may never wait for IO. One in each turn of the event loop lets the runtime's calls in between.
    if (this.#started.listenerCount(uid) === 0)
      await (this.#lastTurn = this.#lastTurn.then(() => setImmediate()));
    this.#underWay.add(uid);
    const pass = this.#options.pass(uid).finally(() => this.#underWay.delete(uid));
    this.#started.emit(uid, pass);
    return pass;
  }

  /** Returns how long the pod must wait for its next pass. */
  #charge(uid: string): number {
    const size = this.#options.sizeOf(uid);
    if (size === undefined) {
      this.#paidUntil.delete(uid);
      return 0;
    }
    const now = performance.now();
    const period = PERIOD_MS.base + PERIOD_MS.perItem * size;
    // A start skips the wait, and must not add up to a longer one.
    const from = Math.min(Math.max(now, this.#paidUntil.get(uid) ?? 0), now + BURST_MS);
    this.#paidUntil.set(uid, from + period);
    return from + period - now - BURST_MS;
  }
}
