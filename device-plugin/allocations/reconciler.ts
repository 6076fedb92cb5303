import type { CheckpointStore } from '../../shared/checkpoint/index.js';
import type { CriClient } from '../../shared/cri/index.js';
import { NO_DRIVER, type Refusal } from '../../shared/gpu/condition.js';
import type { Rules } from '../../shared/gpu/request.js';
import type { ResourceKind } from '../../shared/gpu/resources.js';
import { coalesce, type Logger, messageOf } from '../../shared/service/index.js';
import type { Driver } from '../devices/driver.js';
import type { Installation } from '../devices/installation.js';
import type { GpuHealth } from '../devices/gpu-health.js';
import { type AdmittedPod, holdersOf, type KubeletCheckpoint } from '../kubelet/kubelet-checkpoint.js';
import type { MemoryTracker } from '../usage/memory-tracker.js';
import type { CdiSupport } from '../cdi/cdi-support.js';
import type { PlacedPod, Placements } from './placements-format.js';
import { isOver, type Observation, type Plan, plan, tokensOf } from './plan.js';
import type { PodDirectory } from './pod-cache.js';
import { describeRefusal } from './condition-events.js';
import type { ShareBook } from './status-cache.js';
import type { SpecFolder } from '../cdi/spec-folder.js';

const RESYNC_MS = 30_000;
/** No event tells us when the runtime has stopped a deleted pod's containers, when a fault has cleared, or when a GPU's memory is free. */
const RETRY_MS = 1000;

export interface BinderOptions {
  rules: Rules;
  driver: Driver;
  /** Resolves after the first attempt to load the driver. */
  driverTried: Promise<void>;
  health: GpuHealth;
  memory: Pick<MemoryTracker, 'occupancy'>;
  cdi: CdiSupport;
  checkpoint: KubeletCheckpoint;
  pods: PodDirectory;
  cri: CriClient;
  store: CheckpointStore<Placements>;
  specs: SpecFolder;
  shares: ShareBook;
  log: Logger;
  signal: AbortSignal;
}

/** Turns what kubelet has admitted into saved placements and CDI specs, one pass at a time. */
export class Binder {
  readonly #options: BinderOptions;
  #problem: string | undefined = 'starting';
  #timer: NodeJS.Timeout | undefined;
  /** What the last whole pass held the specs against. */
  #checked: { readonly installation: Installation | undefined } | undefined;

  /** Runs a pass, and schedules the next. It never rejects. */
  readonly reconcile = coalesce(async () => {
    const { driverTried, signal, log } = this.#options;
    // A pass before this would tell waiting pods that there is no driver.
    await driverTried;
    clearTimeout(this.#timer);
    if (signal.aborted) return;
    const problems: string[] = [];
    const settled = await this.#pass(problems).catch(
      (error: unknown) => void problems.push(messageOf(error)),
    );
    const problem = problems.join('; ') || undefined;
    if (problem && problem !== this.#problem) log.warn({ reason: problem }, 'cannot bind GPU shares');
    this.#problem = problem;
    this.#timer = setTimeout(() => void this.reconcile(), settled && !problem ? RESYNC_MS : RETRY_MS);
  });

  constructor(options: BinderOptions) {
    this.#options = options;
  }

  get problem(): string | undefined {
    return this.#problem;
  }

  /** Waits for the pass in progress. Call it once `signal` has aborted. */
  stop(): Promise<void> {
    return this.reconcile();
  }

  /** Gives the UIDs of the pods that hold `ids`, if they have their specs. Otherwise it rejects with the reason. */
  async confirm(kind: ResourceKind, ids: readonly string[]): Promise<string[]> {
    const { checkpoint, rules, cdi, shares } = this.#options;
    const [noCdi, admitted] = await Promise.all([cdi.currentProblem(), checkpoint.read()]);
    if (noCdi) throw new Error(describeRefusal({ reason: 'NoCdi', message: noCdi }));
    const holders = holdersOf(admitted ?? new Map(), kind, ids);
    if (holders.length === 0) {
      throw new Error(
        `kubelet's checkpoint has no container with these ${ids.length} ${rules.names[kind]}; check --kubelet-root`,
      );
    }
    if (this.#areBound(holders)) return holders.map(({ uid }) => uid);

    await this.reconcile();
    // A holder with no share has ended, and only lingers in the checkpoint.
    const live = holders.filter(({ uid }) => shares.get(uid));
    if (live.length > 0 && this.#areBound(live)) return live.map(({ uid }) => uid);
    const refusal = live.map(({ uid }) => shares.get(uid)?.refusal).find((each) => each !== undefined);
    if (refusal) throw new Error(describeRefusal(refusal));
    throw new Error(this.#problem ?? 'the API server lists no such pod on this node; check --node-name');
  }

  #areBound(pods: readonly AdmittedPod[]): boolean {
    const { driver, shares, specs } = this.#options;
    if (!this.#checked || this.#checked.installation !== driver.installation) return false;
    const granted = pods.every(({ uid }) => {
      const share = shares.get(uid);
      return share !== undefined && !share.refusal;
    });
    return granted && pods.flatMap(tokensOf).every((token) => specs.has(token));
  }

  /** Says whether nothing is left to wait for. What goes wrong without ending the pass is added to `problems`. */
  async #pass(problems: string[]): Promise<boolean> {
    const { driver, specs, store, shares } = this.#options;
    const seen = await this.#observe(problems);
    const { installation } = driver;
    if (installation) await specs.followNodes(installation);
    const decided = plan(seen);
    const refused = await this.#apply(decided, seen, installation, problems);
    shares.update(store.value.pods, refused, seen);
    this.#checked = { installation };
    await specs.sweep(decided.obsolete, new Set(store.value.pods.flatMap(tokensOf)));
    return !store.value.pods.some(({ uid }) => isOver(uid, seen)) && !waitsForMemory(decided, seen);
  }

  /** The order matters: each source is read after the one whose gaps it must explain. */
  async #observe(problems: string[]): Promise<Observation> {
    const { rules, health, memory, checkpoint, store, specs, cri, signal } = this.#options;
    const note = (error: unknown): undefined => void problems.push(messageOf(error));
    const placed = store.value.pods;
    const published = await specs.scan();
    const forgotten = specs.holders(placed);
    const holders = [...placed, ...forgotten];
    const admitted = await checkpoint.read().catch(note);
    const uids = new Set([...holders.map(({ uid }) => uid), ...(admitted?.keys() ?? [])]);
    const pods = await this.#options.pods.lookUp(uids, signal);
    const ending = holders.some(({ uid }) => isOver(uid, { admitted, pods }));
    const containers = ending ? await cri.list({ state: 'running' }).catch(note) : undefined;
    const running = containers && new Set(containers.map(({ podUid }) => podUid));
    const waiting = [...(admitted?.keys() ?? [])].some(
      (uid) => typeof pods.get(uid) === 'object' && !placed.some((pod) => pod.uid === uid),
    );
    const occupancy = waiting ? await memory.occupancy() : undefined;
    return {
      rules,
      gpus: health.gpus,
      occupancy,
      placed,
      forgotten,
      admitted,
      pods,
      running,
      published,
    };
  }

  /** Saves first: a spec without its placement could start a container on room that is then given away. */
  async #apply(
    decided: Plan,
    seen: Observation,
    installation: Installation | undefined,
    problems: string[],
  ): Promise<Map<string, Refusal>> {
    const { store, log } = this.#options;
    const refused = new Map(decided.refused);
    const failed = (error: unknown): Refusal => {
      if (!problems.includes(messageOf(error))) problems.push(messageOf(error));
      return { reason: 'WriteFailed', message: messageOf(error) };
    };
    try {
      await store.update(() => ({ pods: [...decided.placed] }));
    } catch (error) {
      for (const { uid } of missingFrom(seen.placed, decided.placed)) refused.set(uid, failed(error));
      failed(error);
    }
    for (const { namespace, name } of missingFrom(store.value.pods, seen.placed)) {
      log.info({ pod: `${namespace}/${name}` }, 'freed its GPU share');
    }
    for (const pod of store.value.pods.filter(({ uid }) => !isOver(uid, seen) && !refused.has(uid))) {
      const refusal = await this.#publish(pod, installation).catch(failed);
      if (refusal) refused.set(pod.uid, refusal);
    }
    return refused;
  }

  async #publish(pod: PlacedPod, installation: Installation | undefined): Promise<Refusal | undefined> {
    const { specs, cdi } = this.#options;
    if (cdi.problem) return { reason: 'NoCdi', message: cdi.problem };
    if (!installation) {
      const startable = await Promise.all(tokensOf(pod).map((token) => specs.canStart(token)));
      return startable.every(Boolean) ? undefined : NO_DRIVER;
    }
    for (const container of pod.containers) {
      if (await specs.publish(pod, container, installation)) continue;
      const gpus = container.gpus.map(({ uuid }) => uuid).join(', ');
      const message = `container "${container.name}" was given ${gpus}, which this node no longer offers; delete the pod`;
      return { reason: 'GpuMissing', message };
    }
    return undefined;
  }
}

/** Whether a pod may get room without any other pod's going. */
function waitsForMemory({ placed, refused }: Plan, { gpus = [], occupancy }: Observation): boolean {
  const isWaiting = [...refused.values()].some(({ reason }) => reason === 'NoRoom');
  return isWaiting && gpus.some((gpu) => (occupancy?.(gpu, placed, 'ends') ?? 0) > 0);
}

/** The pods of `all` that `some` lacks. */
function missingFrom(some: readonly PlacedPod[], all: readonly PlacedPod[]): PlacedPod[] {
  const present = new Set(some.map(({ uid }) => uid));
  return all.filter(({ uid }) => !present.has(uid));
}
