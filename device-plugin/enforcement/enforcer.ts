import { isDeepStrictEqual } from 'node:util';
import type { Grant } from '../../shared/gpu/grant.js';
import { coalesce, type Logger, messageOf } from '../../shared/service/index.js';
import type { Installation } from '../devices/installation.js';
import type { Confinement } from '../cdi/spec.js';
import type { PlacedContainer, PlacedPod } from '../allocations/placements-format.js';
import type { Token } from '../kubelet/token.js';
import { coreLimitIn, formatLimits, type Limits } from './limits-file.js';
import type { ShareFolders } from './share-folders.js';
import type { StandInFolder } from './stand-in-folder.js';
import { sharedGrant, type Tenant } from '../model/allocation.js';

export type Unseen = Pick<Limits, 'unseenBytes' | 'unseenGeneration'>;

export const NOTHING_UNSEEN: Unseen = { unseenBytes: 0, unseenGeneration: 0n };

export interface EnforcerOptions {
  standIns: StandInFolder;
  folders: ShareFolders;
  contextBytes: number;
  log: Logger;
}

/** Gives containers with a share the stand-ins, and keeps the limits that those read up to date. */
export class Enforcer {
  readonly #options: EnforcerOptions;
  #tenants: readonly Tenant[] = [];
  #unseen: ReadonlyMap<Token, Unseen> = new Map();
  #written = new Map<Token, Limits>();
  #problem: string | undefined;
  /** Each write waits for the one before, since two may be for one file. */
  #writes: Promise<unknown> = Promise.resolve();

  /** Writes the limits that have changed. It never rejects. */
  readonly flush = coalesce(() => this.#inTurn(() => this.#writeChanges()));

  constructor(options: EnforcerOptions) {
    this.#options = options;
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  /** What the container's spec needs. Undefined if it has whole GPUs. */
  async confine(container: PlacedContainer, driver: Installation): Promise<Confinement | undefined> {
    const { standIns, folders } = this.#options;
    const { token } = container;
    const grant = sharedGrant(container);
    if (!grant) return undefined;
    const { libraries, realOnes } = await standIns.over(driver);
    const mounts = await folders.prepare(token, grant.uuid);
    await this.#inTurn(async () => {
      const known = this.#tenants.find((tenant) => tenant.token === token);
      await folders.writeLimits(token, this.#limitsOf(token, grant, known?.coreLimit ?? grant.core));
      this.#written.delete(token);
    });
    return { libraries, mounts: [...realOnes, ...mounts] };
  }

  /** `inUse` are the files that specs name, and `tokens` those that have a spec or a placement. */
  async sweep(inUse: readonly string[], tokens: ReadonlySet<Token>): Promise<void> {
    await this.#options.standIns.sweep(inUse);
    await this.#options.folders.sweepPages(tokens);
  }

  follow(tenants: readonly Tenant[]): void {
    this.#tenants = tenants;
    void this.flush();
  }

  /** A container that is left out keeps its last figure. */
  feedBack(unseen: ReadonlyMap<Token, Unseen>): Promise<void> {
    const present = new Set(this.#tenants.map(({ token }) => token));
    this.#unseen = new Map([...this.#unseen, ...unseen].filter(([token]) => present.has(token)));
    return this.flush();
  }

  /** The `gpu-core-limit` that a pod last ran under, which outlasts a restart with a bad value or no API server. */
  async lastCoreLimit({ containers }: PlacedPod): Promise<number | undefined> {
    for (const container of containers) {
      const limit = coreLimitIn((await this.#options.folders.readLimits(container.token)) ?? '') ?? 0;
      if (limit > (sharedGrant(container)?.core ?? limit)) return limit;
    }
    return undefined;
  }

  #limitsOf(token: Token, { core, memoryBytes }: Grant, coreLimit: number): Limits {
    const unseen = this.#unseen.get(token) ?? NOTHING_UNSEEN;
    return { memoryBytes, contextBytes: this.#options.contextBytes, ...unseen, core, coreLimit, page: token };
  }

  async #writeChanges(): Promise<void> {
    const { folders, log } = this.#options;
    const written = new Map<Token, Limits>();
    let problem: string | undefined;
    for (const tenant of this.#tenants) {
      const { token } = tenant;
      const limits = this.#limitsOf(token, tenant, tenant.coreLimit);
      try {
        if (!isDeepStrictEqual(limits, this.#written.get(token))) {
          const text = await folders.readLimits(token);
          if (text === undefined) continue;
          if (text !== formatLimits(limits)) await folders.writeLimits(token, limits);
        }
        written.set(token, limits);
      } catch (error) {
        problem ??= `cannot write a container's limits: ${messageOf(error)}`;
      }
    }
    if (problem && problem !== this.#problem) log.warn(problem);
    this.#written = written;
    this.#problem = problem;
  }

  #inTurn(write: () => Promise<void>): Promise<void> {
    const turn = this.#writes.then(write);
    this.#writes = turn.catch(() => undefined);
    return turn;
  }
}
