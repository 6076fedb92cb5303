import { unlessAborted } from '../service/unless-aborted.js';
import type { ClientCertificate } from './pem.js';

/** What a credential plugin or an identity provider gave. */
export interface IssuedCredential extends ClientCertificate {
  token?: string | undefined;
  /** In milliseconds since 1970. Infinity if it holds until the server refuses it. */
  expiresAt: number;
}

export interface IssueLimits {
  timeoutMs: number;
  signal: AbortSignal;
}

/** Keeps a credential until it expires or is refused. Requests that need a new one at the same time share one. */
export class IssuedCredentials {
  readonly #issue: (limits: IssueLimits) => Promise<IssuedCredential>;
  #kept: IssuedCredential | undefined;
  #run: { result: Promise<IssuedCredential>; abort: AbortController; waiting: number } | undefined;

  constructor(issue: (limits: IssueLimits) => Promise<IssuedCredential>) {
    this.#issue = issue;
  }

  /** The issuing ends when no request waits for it any more. */
  async get(timeoutMs: number, signal: AbortSignal | undefined): Promise<IssuedCredential> {
    if (this.#kept && this.#kept.expiresAt > Date.now()) return this.#kept;
    signal?.throwIfAborted();
    if (!this.#run) {
      const abort = new AbortController();
      this.#run = { result: this.#issue({ timeoutMs, signal: abort.signal }), abort, waiting: 0 };
    }
    const run = this.#run;
    run.waiting++;
    try {
      const issued = await (signal ? unlessAborted(run.result, signal) : run.result);
      if (!issued) throw new Error('aborted while it waited for credentials');
      this.#kept = issued;
      return issued;
    } finally {
      if (--run.waiting === 0) {
        run.abort.abort();
        this.#run = undefined;
      }
    }
  }

  forget(refused: IssuedCredential): void {
    if (this.#kept === refused) this.#kept = undefined;
  }
}
