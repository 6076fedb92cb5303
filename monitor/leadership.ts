import { setMaxListeners } from 'node:events';
import * as z from 'zod';
import { EXTENDER_URL_KEY } from '../shared/annotation-keys.js';
import { retryAfterOf } from '../shared/kube/api-error.js';
import { KubeApiError, type KubeClient } from '../shared/kube/index.js';
import { ignoring, type Logger, messageOf, pause } from '../shared/service/index.js';

const LEASE_NAME = 'kube-ration-monitor';

const leaseSchema = z.object({
  metadata: z.looseObject({
    resourceVersion: z.string(),
    annotations: z.record(z.string(), z.string()).default({}),
  }),
  spec: z
    .looseObject({
      holderIdentity: z.string().default(''),
      leaseDurationSeconds: z.number().optional(),
      leaseTransitions: z.number().default(0),
      renewTime: z.string().nullish(),
    })
    .prefault({}),
});
type Lease = z.infer<typeof leaseSchema>;

interface Election {
  client: KubeClient;
  namespace: string;
  /** Unique to this process. */
  identity: string;
  leaseSeconds: number;
  /** The URL of this replica's extender. */
  url: string | undefined;
}

/**
 * Leader election by a Lease. No clocks are compared: a standby takes a Lease that it has seen unchanged for its whole
 * duration, and a leader that cannot renew it stops after two thirds of that.
 */
export class Leadership {
  readonly #log: Logger;
  readonly #onStartedLeading: (term: AbortSignal) => void;
  #term: AbortController | undefined;
  #deadline = Infinity;
  #timer: NodeJS.Timeout | undefined;
  /** The Lease as last read or written, and since when it has had that holder and renewal. */
  #observed: { lease: Lease; since: number } | undefined;
  #problem: string | undefined;

  /** `onStartedLeading` is called each time that this replica begins to lead. Its signal aborts when that ends. */
  constructor(log: Logger, onStartedLeading: (term: AbortSignal) => void) {
    this.#log = log;
    this.#onStartedLeading = onStartedLeading;
  }

  get leading(): boolean {
    // A process that was frozen may serve a request before its timers have run.
    return this.#term !== undefined && performance.now() < this.#deadline;
  }

  /** The extender of the replica that holds the Lease, unless that is this one. */
  get leaderUrl(): string | undefined {
    const lease = this.#observed?.lease;
    return !this.#term && lease?.spec.holderIdentity
      ? lease.metadata.annotations[EXTENDER_URL_KEY] || undefined
      : undefined;
  }

  /** Why the Lease cannot be read or written. */
  get problem(): string | undefined {
    return this.#problem;
  }

  /** Leads without a Lease until `signal` aborts. */
  leadWithoutLease(signal: AbortSignal): void {
    this.#begin();
    signal.addEventListener('abort', () => this.#end());
  }

  /** Runs until `signal` aborts, and then releases the Lease. It never rejects. */
  async runElection(election: Election, signal: AbortSignal): Promise<void> {
    const leaseMs = election.leaseSeconds * 1000;
    const stopped = (): boolean => signal.aborted;
    while (!stopped()) {
      const began = performance.now();
      let waitMs = (leaseMs * 2) / 15;
      try {
        // Not cut short by a stop, so that a Lease that was written is known, and can be released.
        if (await this.#acquireOrRenew(election, AbortSignal.timeout(Math.min(5000, Math.ceil(leaseMs / 2)))))
          this.#extend(began + (leaseMs * 2) / 3);
        else this.#end();
        this.#problem = undefined;
      } catch (error) {
        // Another replica was quicker. The next read shows which.
        const problem = error instanceof KubeApiError && error.status === 409 ? undefined : messageOf(error);
        if (problem && problem !== this.#problem) this.#log.warn({ reason: problem }, 'cannot use the Lease');
        this.#problem = problem;
        waitMs = Math.max(waitMs, retryAfterOf(error));
      }
      await pause(waitMs, signal);
    }
    this.#end();
    await this.#release(election).catch((error: unknown) =>
      this.#log.warn({ reason: messageOf(error) }, 'cannot free the Lease'),
    );
  }

  /** Takes or renews the Lease, unless another holds it. */
  async #acquireOrRenew(
    { client, namespace, identity, leaseSeconds, url }: Election,
    signal: AbortSignal,
  ): Promise<boolean> {
    const path = leasesPath(namespace);
    const found = await client
      .request('GET', `${path}/${LEASE_NAME}`, { signal })
      .catch(ignoring('not-found'));
    // A deleted Lease is respected until it would have expired, since its holder may not have noticed yet.
    const lease = found === undefined ? undefined : this.#observe(found);
    const { holderIdentity: holder = '', leaseDurationSeconds = leaseSeconds } =
      this.#observed?.lease.spec ?? {};
    const unchangedMs = performance.now() - (this.#observed?.since ?? 0);
    if (holder !== '' && holder !== identity && unchangedMs < leaseDurationSeconds * 1000) return false;

    // The API server wants microseconds.
    const now = new Date().toISOString().replace('Z', '000Z');
    const taken = { acquireTime: now, leaseTransitions: lease ? lease.spec.leaseTransitions + 1 : 0 };
    const body = {
      apiVersion: 'coordination.k8s.io/v1',
      kind: 'Lease',
      // With the resourceVersion that was read, only one of two replicas can succeed.
      metadata: {
        ...lease?.metadata,
        name: LEASE_NAME,
        annotations: { ...lease?.metadata.annotations, [EXTENDER_URL_KEY]: url },
      },
      spec: {
        ...lease?.spec,
        ...(holder !== identity && taken),
        holderIdentity: identity,
        leaseDurationSeconds: leaseSeconds,
        renewTime: now,
      },
    };
    this.#observe(
      await (lease
        ? client.request('PUT', `${path}/${LEASE_NAME}`, { body, signal })
        : client.request('POST', path, { body, signal })),
    );
    return true;
  }

  async #release({ client, namespace, identity }: Election): Promise<void> {
    const lease = this.#observed?.lease;
    if (lease?.spec.holderIdentity !== identity) return;
    const body = { ...lease, spec: { ...lease.spec, holderIdentity: '' } };
    await client.request('PUT', `${leasesPath(namespace)}/${LEASE_NAME}`, {
      body,
      signal: AbortSignal.timeout(2000),
    });
  }

  #observe(reply: unknown): Lease {
    const lease = leaseSchema.parse(reply);
    const { holderIdentity, renewTime } = lease.spec;
    const before = this.#observed;
    const same =
      before?.lease.spec.holderIdentity === holderIdentity && before.lease.spec.renewTime === renewTime;
    this.#observed = { lease, since: same ? before.since : performance.now() };
    return lease;
  }

  #extend(deadline: number): void {
    this.#deadline = deadline;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#end(), Math.max(0, deadline - performance.now()));
    if (!this.#term) this.#begin();
  }

  #begin(): void {
    const term = new AbortController();
    setMaxListeners(0, term.signal);
    this.#term = term;
    this.#log.info('leading');
    this.#onStartedLeading(term.signal);
  }

  #end(): void {
    clearTimeout(this.#timer);
    if (this.#term) this.#log.info('no longer leading');
    this.#term?.abort();
    this.#term = undefined;
  }
}

function leasesPath(namespace: string): string {
  return `/apis/coordination.k8s.io/v1/namespaces/${encodeURIComponent(namespace)}/leases`;
}
