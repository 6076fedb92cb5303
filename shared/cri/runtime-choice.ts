import { statSync } from 'node:fs';
import * as z from 'zod';
import { isTooLarge, type UnixClient } from '../grpc/unix-client.js';
import { messageOf, RationError } from '../service/ration-error.js';

/** What is known of the node, besides what the runtimes say. */
export interface RuntimeClues {
  /** More sockets to try. */
  readonly candidates?: readonly string[];
  /** The socket that kubelet's settings name. */
  readonly kubeletSocket?: string | undefined;
  /** The pod in which this process runs. */
  readonly ownPodUid?: string | undefined;
  readonly isKubeletPod?: (uid: string) => boolean;
}

export interface RuntimeChoiceOptions {
  /** In the order of preference among equals. */
  readonly candidates: readonly string[];
  /** Whether the one candidate was given, and needs no evidence. */
  readonly isGiven: boolean;
  readonly clues?: (() => Promise<RuntimeClues>) | undefined;
  readonly connect: (path: string) => UnixClient;
  /** The UIDs of the ready sandboxes, of one pod or of all. */
  readonly readyPods: (socket: UnixClient, timeoutMs: number, podUid?: string) => Promise<string[]>;
  readonly timeoutMs: number;
}

/** Signs that a runtime is kubelet's. Each outweighs all that follow it. */
const SIGNS = {
  given: 'it was given',
  ownPod: 'it runs this pod',
  named: "kubelet's settings name it",
  kubeletPod: "it runs a pod that is in kubelet's folder",
  anyPod: 'it runs pods',
  network: 'it has a pod network, and no pod yet',
  answers: 'it answers, and has no pod yet',
} as const;
type Sign = keyof typeof SIGNS;
const ORDER = Object.keys(SIGNS).reverse();
const weightOf = (sign: Sign): number => 2 ** ORDER.indexOf(sign);

const RECHECK_MS = 2000;
/** A socket that hangs must not hold up the calls to one that works. */
const RECHECK_TIMEOUT_MS = 1000;

const statusReply = z.object({
  status: z.object({ conditions: z.array(z.object({ type: z.string(), status: z.boolean() })) }).nullable(),
});

export interface ChosenRuntime {
  readonly socket: UnixClient;
  readonly weight: number;
  readonly evidence: string;
}

/**
 * Chooses kubelet's runtime among several sockets. A choice without proof is made again as the node changes. A runtime
 * that is away is kept unless another has as much evidence, since an idle one would report that all containers have gone.
 */
export class RuntimeChoice {
  readonly #options: RuntimeChoiceOptions;
  readonly #probed = new Set<UnixClient>();
  #current: ChosenRuntime | undefined;
  #choosing: Promise<ChosenRuntime> | undefined;
  #chosenAt = 0;
  #isClosed = false;

  constructor(options: RuntimeChoiceOptions) {
    this.#options = options;
  }

  get current(): ChosenRuntime | undefined {
    return this.#current;
  }

  get isClosed(): boolean {
    return this.#isClosed;
  }

  async chosen(): Promise<ChosenRuntime> {
    const current = this.#current;
    const proof = weightOf(this.#options.clues ? 'kubeletPod' : 'anyPod');
    if (current && (current.weight >= proof || (!this.#choosing && !this.#isDue()))) return current;
    return this.#chooseOnce();
  }

  /** Call when the chosen runtime has not answered. */
  doubt(): void {
    if (!this.#options.isGiven && this.#isDue()) this.#chooseOnce().catch(() => undefined);
  }

  close(): void {
    this.#isClosed = true;
    for (const socket of this.#probed) socket.close();
    this.#current?.socket.close();
  }

  #isDue(): boolean {
    return performance.now() - this.#chosenAt >= RECHECK_MS;
  }

  #chooseOnce(): Promise<ChosenRuntime> {
    return (this.#choosing ??= this.#choose().finally(() => {
      this.#choosing = undefined;
      this.#chosenAt = performance.now();
      for (const socket of this.#probed) if (socket !== this.#current?.socket) socket.close();
      this.#probed.clear();
    }));
  }

  async #choose(): Promise<ChosenRuntime> {
    const { candidates, isGiven } = this.#options;
    const clues = (isGiven ? undefined : await this.#options.clues?.()) ?? {};
    const paths = [...new Set([clues.kubeletSocket ?? [], clues.candidates ?? [], candidates].flat())];
    const outcomes = await Promise.all(paths.map((path) => this.#probe(path, clues)));
    const live = outcomes
      .filter((outcome) => typeof outcome !== 'string')
      .sort((a, b) => b.weight - a.weight);
    const [best, ...others] = live;
    const current = this.#current;
    const isAway = current && !live.some(({ socket }) => socket === current.socket);
    // With either clue, kubelet's runtime would show proof.
    const needsProof = clues.kubeletSocket !== undefined || clues.ownPodUid !== undefined;
    const least = Math.max(
      needsProof ? weightOf('kubeletPod') : 0,
      isAway ? Math.min(current.weight + 1, weightOf('kubeletPod')) : 0,
    );
    if (best && best.weight >= least) {
      if (current && current.socket !== best.socket) this.#probed.add(current.socket);
      const rest = others.map(({ socket }) => `; ${socket.socketPath} answers too`).join('');
      return (this.#current = { ...best, evidence: best.evidence + rest });
    }
    if (current) return current;
    const failures = outcomes.map((outcome) =>
      typeof outcome === 'string' ? outcome : `${outcome.socket.socketPath}: not kubelet's`,
    );
    throw new RationError(
      'unavailable',
      `no container runtime answers CRI v1 (${failures.join('; ')}): start it, mount its socket, or set --cri-endpoint`,
    );
  }

  /** Gives the reason if nothing answers. Docker's own containerd has a socket, but serves no CRI. */
  async #probe(path: string, clues: RuntimeClues): Promise<ChosenRuntime | string> {
    if (this.#isClosed) return `the client for ${path} is closed`;
    if (!this.#options.isGiven && isMissing(path)) return `${path}: ENOENT`;
    const current = this.#current?.socket;
    const socket = current?.socketPath === path ? current : this.#options.connect(path);
    this.#probed.add(socket);
    const timeoutMs = Math.min(this.#options.timeoutMs, current ? RECHECK_TIMEOUT_MS : Infinity);
    try {
      await socket.call('Version', {}, timeoutMs);
    } catch (error) {
      const errno = /\bE[A-Z]{4,}\b/.exec(messageOf(error))?.[0];
      return errno ? `${path}: ${errno}` : messageOf(error);
    }
    const found: Sign[] = this.#options.isGiven ? ['given'] : await this.#signsOf(socket, clues, timeoutMs);
    const weight = found.reduce((sum, sign) => sum + weightOf(sign), weightOf('answers'));
    return { socket, weight, evidence: SIGNS[found[0] ?? 'answers'] };
  }

  async #signsOf(socket: UnixClient, clues: RuntimeClues, timeoutMs: number): Promise<Sign[]> {
    const { readyPods } = this.#options;
    const { ownPodUid, kubeletSocket, isKubeletPod = () => false } = clues;
    const [own, pods, status] = await Promise.all([
      ownPodUid === undefined ? [] : readyPods(socket, timeoutMs, ownPodUid).catch(() => []),
      // Only kubelet's runtime has so many pods that they do not fit a reply.
      readyPods(socket, timeoutMs).catch((error: unknown) => (isTooLarge(error) ? undefined : [])),
      socket.call('Status', {}, timeoutMs).catch(() => undefined),
    ]);
    const conditions = statusReply.safeParse(status).data?.status?.conditions ?? [];
    const signs: [Sign, boolean][] = [
      ['ownPod', own.length > 0],
      ['named', socket.socketPath === kubeletSocket],
      ['kubeletPod', pods?.some(isKubeletPod) ?? true],
      ['anyPod', pods?.length !== 0],
      ['network', conditions.some(({ type, status }) => type === 'NetworkReady' && status)],
    ];
    return signs.flatMap(([sign, holds]) => (holds ? sign : []));
  }
}

/** A folder that is closed to us is left for the call to report. */
function isMissing(path: string): boolean {
  try {
    return !statSync(path, { throwIfNoEntry: false });
  } catch {
    return false;
  }
}
