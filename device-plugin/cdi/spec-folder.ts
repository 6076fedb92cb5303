import { existsSync } from 'node:fs';
import { access, chmod, mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { writeFileAtomic } from '../../shared/checkpoint/index.js';
import { readBounded } from '../../shared/service/bounded-read.js';
import { ignoring } from '../../shared/service/index.js';
import type { Installation } from '../devices/installation.js';
import type { Enforcer } from '../enforcement/enforcer.js';
import type { HookCommand, HookFolder } from './linker/hook-folder.js';
import {
  type CdiSpec,
  cdiSpec,
  filesToWrite,
  gpusOfSpec,
  hookProgramsOfSpec,
  hostPathsOfSpec,
  specFor,
  type SpecOptions,
  withCurrentNodes,
  withHook,
} from './spec.js';
import type { PlacedContainer, PlacedPod } from '../allocations/placements-format.js';
import { holdersOfSpecs, holderVariable } from './spec-allocation.js';
import { type Token, token as tokenSchema } from '../kubelet/token.js';

const SPEC_NAME = /^kube-ration-(.+)\.json$/;
/** What `writeFileAtomic` leaves if it is killed. No later write reuses the name once the pod has gone. */
const HALF_WRITTEN = /^\.kube-ration-.+\.json\.tmp$/;
/** A spec has some tens of KiB. */
const MAX_SPEC_BYTES = 4 * 2 ** 20;
/** How often files are swept while no container has gone. */
const SWEEP_MS = 60_000;

export interface SpecFolderOptions extends Omit<SpecOptions, 'linkerHook' | 'confinement' | 'env'> {
  /** If absent, containers with a share get the real driver. */
  readonly enforcer?: Pick<Enforcer, 'confine' | 'sweep'>;
  /** If absent, containers keep their images' linker caches. */
  readonly hooks?: Pick<HookFolder, 'command' | 'sweep'>;
  /** A hook that a container must have, even if its spec is older than the need. */
  readonly requiredHook?: (container: PlacedContainer) => Promise<HookCommand | undefined>;
}

interface Published {
  readonly spec: CdiSpec;
  /** The driver under which all that it names was last seen to exist. */
  checkedFor?: Installation;
}

/** Our specs in the runtime's CDI folder, and the folder for limits that each mounts. */
export class SpecFolder {
  readonly #cdiDir: string;
  readonly #limitsDir: string;
  readonly #options: SpecFolderOptions;
  #published = new Map<Token, Published>();
  /** The paths seen to exist since the last scan. Most are the driver's, which every spec names. */
  #present = new Set<string>();
  #swept: { readonly tokens: ReadonlySet<Token>; readonly at: number } | undefined;

  constructor(cdiDir: string, limitsDir: string, options: SpecFolderOptions = {}) {
    this.#options = options;
    this.#cdiDir = cdiDir;
    this.#limitsDir = limitsDir;
  }

  /** The specs on disk, with the GPUs that each gives. One that cannot be understood counts as absent. */
  async scan(): Promise<Map<Token, string[]>> {
    await mkdir(this.#cdiDir, { recursive: true });
    this.#present = new Set();
    const found = new Map<Token, Published>();
    const names = await readdir(this.#cdiDir);
    for (const name of names.filter((each) => HALF_WRITTEN.test(each)))
      await rm(join(this.#cdiDir, name), { force: true });
    for (const token of tokensAmong(names.map((name) => SPEC_NAME.exec(name)?.[1]))) {
      const published = this.#published.get(token) ?? (await this.#read(token));
      if (published) found.set(token, published);
    }
    this.#published = found;
    return new Map([...found].map(([token, { spec }]) => [token, gpusOfSpec(spec)]));
  }

  /** The pods of the specs that were last scanned, other than `known` ones. */
  holders(known: readonly PlacedPod[]): PlacedPod[] {
    const tokens = new Set(known.flatMap(({ containers }) => containers.map(({ token }) => token)));
    const specs = [...this.#published].filter(([token]) => !tokens.has(token)).map(([, { spec }]) => spec);
    return holdersOfSpecs(specs).filter(({ uid }) => !known.some((pod) => pod.uid === uid));
  }

  /** Whether there is a spec, and all that it names exists. */
  async canStart(token: Token): Promise<boolean> {
    const published = this.#published.get(token);
    return published !== undefined && this.#isIntact(published.spec);
  }

  /** Makes every spec give its own GPUs or start nothing. Refused pods' too: kubelet does not always ask us. */
  async followNodes(driver: Installation): Promise<void> {
    for (const [token, { spec, checkedFor }] of this.#published) {
      if (checkedFor === driver) continue;
      const current = withCurrentNodes(spec, driver);
      if (!isDeepStrictEqual(current, spec)) await this.#write(token, { spec: current });
    }
  }

  has(token: Token): boolean {
    return existsSync(this.#specPath(token));
  }

  /**
   * Makes sure that a container has its spec, and says whether it has. Runtimes cache specs, so one is
   * replaced only if it can start no container any more, as after a driver upgrade, or lacks the required hook.
   * Call `followNodes` first.
   */
  async publish(pod: PlacedPod, container: PlacedContainer, driver: Installation): Promise<boolean> {
    const { token } = container;
    const { hooks, enforcer, requiredHook, ...options } = this.#options;
    const required = await requiredHook?.(container);
    const published = this.#published.get(token);
    if (published && (published.checkedFor === driver || (await this.#isIntact(published.spec)))) {
      published.checkedFor = driver;
      const spec = withHook(published.spec, required);
      if (spec !== published.spec) await this.#write(token, { spec, checkedFor: driver });
      return true;
    }
    // It may have been the last to name a file.
    if (published) this.#swept = undefined;
    const limits = join(this.#limitsDir, token);
    const [linkerHook, confinement] = await Promise.all([
      hooks?.command,
      enforcer?.confine(container, driver),
    ]);
    const env = [holderVariable(pod, container)];
    const spec = specFor(container, driver, limits, { ...options, linkerHook, confinement, env });
    if (!spec) return false;
    await mkdir(limits, { recursive: true });
    // Whatever our umask, a container's user must be able to read it.
    await chmod(limits, 0o755);
    const files = confinement ? [] : filesToWrite(driver, limits);
    await Promise.all(files.map(([path, content]) => writeFileAtomic(path, content, 0o644)));
    await this.#write(token, { spec: withHook(spec, required), checkedFor: driver });
    return true;
  }

  /** Removes the specs of `obsolete`, and the files that no spec or placement needs. */
  async sweep(obsolete: readonly Token[], placed: ReadonlySet<Token>): Promise<void> {
    for (const token of obsolete) {
      await rm(this.#specPath(token), { force: true });
      this.#published.delete(token);
    }
    const tokens = new Set([...placed, ...this.#published.keys()]);
    const last = this.#swept;
    const now = performance.now();
    // Looking takes a dozen reads, during which a new pod would wait.
    if (last && now - last.at < SWEEP_MS && [...last.tokens].every((token) => tokens.has(token))) {
      this.#swept = { tokens, at: last.at };
      return;
    }
    for (const token of tokensAmong((await readdir(this.#limitsDir).catch(ignoring('ENOENT'))) ?? [])) {
      if (!tokens.has(token)) await rm(join(this.#limitsDir, token), { recursive: true, force: true });
    }
    const specs = [...this.#published.values()].map(({ spec }) => spec);
    await this.#options.hooks?.sweep(specs.flatMap(hookProgramsOfSpec));
    await this.#options.enforcer?.sweep(specs.flatMap(hostPathsOfSpec), tokens);
    this.#swept = { tokens, at: now };
  }

  async #isIntact(spec: CdiSpec): Promise<boolean> {
    const unseen = hostPathsOfSpec(spec).filter((path) => !this.#present.has(path));
    if (!(await Promise.all(unseen.map(exists))).every(Boolean)) return false;
    for (const path of unseen) this.#present.add(path);
    return true;
  }

  async #write(token: Token, published: Published): Promise<void> {
    // A runtime notices a rename at once only if it is within the folder, as this one is.
    await writeFileAtomic(this.#specPath(token), `${JSON.stringify(published.spec)}\n`, 0o644);
    this.#published.set(token, published);
  }

  async #read(token: Token): Promise<Published | undefined> {
    const bytes = await readBounded(this.#specPath(token), MAX_SPEC_BYTES).catch(
      ignoring('ENOENT', 'invalid'),
    );
    try {
      return { spec: cdiSpec.parse(JSON.parse(bytes?.toString() ?? '')) };
    } catch {
      return undefined;
    }
  }

  #specPath(token: Token): string {
    return join(this.#cdiDir, `kube-ration-${token}.json`);
  }
}

function tokensAmong(names: readonly unknown[]): Token[] {
  return names.flatMap((name) => tokenSchema.safeParse(name).data ?? []);
}

async function exists(path: string): Promise<boolean> {
  return (await access(path).then(() => true, ignoring('ENOENT', 'ENOTDIR'))) ?? false;
}
