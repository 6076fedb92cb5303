import { isDeepStrictEqual } from 'node:util';
import type { IoKey } from '../../shared/cgroup/index.js';
import { messageOf } from '../../shared/service/index.js';
import { type Condition, pending, unsupported } from '../model/condition.js';
import type {
  DiskCapacity,
  ReservationRequest,
  ReservationResult,
  Reservations,
  ReservingPod,
} from '../model/reservation.js';
import { formatIoValue } from '../policy/io-value.js';
import type { VolumePolicy } from '../policy/pod-policy.js';
import type { ReservationDecision } from '../policy/reservations.js';
import type { IoControl, ObservedPod } from './io-control.js';

/** What has become of one decision. */
export interface ReservationOutcome extends Omit<ReservationDecision, 'changed'> {
  volume: string;
  changed?: Omit<Condition, 'state'>;
  disks: string[];
  /** What is in force. */
  held: bigint;
  /** Absent if `value` was read back from the kernel, or is 0. */
  condition?: Condition;
  /** The condition is one that every starting pod has for a moment. */
  isWaiting: boolean;
}

interface ReservationControlDependencies {
  reservations: Reservations;
  requestPass: (podUid: string) => void;
  /** The live pods of this node that use one of a pod's claims, itself included, oldest first. */
  usersOf: (podUid: string, claimName: string) => string[];
}

interface Answer {
  requests: readonly ReservationRequest[];
  results: readonly ReservationResult[];
  failure?: string;
}

/** The most that a pod asks of each of its claims. */
type ClaimAmounts = Map<string, DiskCapacity>;

const NO_POD_CGROUP = unsupported(
  'NoPodCgroup',
  "the pod has no cgroup of its own; turn on kubelet's cgroupsPerQOS",
);

/**
 * Reservations: `io.cost` and `io.weight`. It hands each pod's to the disks, where they add up. No pass waits for them,
 * so they delay neither a limit nor a starting container: a new answer requests another pass, which reports it.
 */
export class ReservationControl implements IoControl<ReservationOutcome[]> {
  readonly #deps: ReservationControlDependencies;
  /** Has every pod that has had a pass. */
  readonly #amounts = new Map<string, ClaimAmounts>();
  readonly #answers = new Map<string, Answer>();
  /** What to send next, by pod UID. `null` forgets the pod. */
  readonly #next = new Map<string, ReservingPod | null>();
  readonly #senders = new Map<string, Promise<void>>();
  /** By pod UID, the younger pods whose part of a volume depends on it. */
  readonly #dependants = new Map<string, Set<string>>();

  constructor(deps: ReservationControlDependencies) {
    this.#deps = deps;
    deps.reservations.onChange(deps.requestPass);
  }

  concerns(uid: string, volumes: readonly VolumePolicy[]): boolean {
    return volumes.some(({ reservations = [] }) => reservations.length > 0) || this.#holds(uid);
  }

  /** Whether the disks may have something of the pod's. */
  #holds(uid: string): boolean {
    return (
      this.#answers.has(uid) || this.#senders.has(uid) || this.#deps.reservations.podUids().includes(uid)
    );
  }

  /** While the pod's cgroup is not known, what it holds stays as it is. */
  apply({ pod, volumes, targets }: ObservedPod): ReservationOutcome[] {
    const { uid } = pod.metadata;
    const cgroup = targets.own;
    const amounts: ClaimAmounts = new Map();
    const requests: ReservationRequest[] = [];
    const unresolved = new Set<string>();
    const outcomes = volumes.flatMap((volume) => {
      const { devices, capacity = {}, reservations = [] } = volume;
      const { name } = volume.volume;
      const claimName = pod.volumes.find((each) => each.name === name)?.claimName ?? '';
      const condition =
        volume.condition ?? (cgroup === undefined ? (targets.condition ?? NO_POD_CGROUP) : undefined);
      if (condition?.state === 'pending') {
        unresolved.add(name);
        const held = this.#amounts.get(uid)?.get(claimName);
        if (held && !amounts.has(claimName)) amounts.set(claimName, held);
      }
      return reservations.map((decision): ReservationOutcome => {
        const outcome = { ...decision, volume: name, disks: [], held: 0n, isWaiting: false };
        const { key, value } = decision;
        if (value === 0n) return outcome;
        if (condition) return { ...outcome, condition, isWaiting: condition.state === 'pending' };
        const taken = this.#takenByOlder(uid, claimName, key, amounts);
        if (taken === undefined || value > taken)
          amounts.set(claimName, { ...amounts.get(claimName), [key]: value });
        if (taken === undefined) {
          unresolved.add(name);
          const why = 'an older pod that uses the volume has not been read yet';
          return { ...outcome, condition: pending('SharerUnknown', why), isWaiting: true };
        }
        const left = value > taken ? value - taken : 0n;
        const message = `a volume is reserved for once, and an earlier user of PVC ${claimName} has ${formatIoValue(taken, key)}`;
        const shared = taken > 0n && { value: left, changed: { reason: 'VolumeShared', message } };
        if (left === 0n) return { ...outcome, ...shared };
        const request = { volume: name, key, value: left, devices, capacity };
        requests.push(request);
        return { ...outcome, ...shared, ...this.#answerTo(uid, request) };
      });
    });
    this.#setAmounts(uid, amounts);
    if (cgroup !== undefined && (requests.length > 0 || this.#holds(uid))) {
      const known = requests.filter(({ volume }) => !unresolved.has(volume));
      this.#send(uid, { uid, cgroup, requests: known, unresolved: [...unresolved] });
    }
    return outcomes;
  }

  forget(uid: string): void {
    this.#setAmounts(uid, undefined);
    for (const dependants of this.#dependants.values()) dependants.delete(uid);
    if (this.#holds(uid)) this.#send(uid, null);
  }

  async stop(): Promise<void> {
    await Promise.all(this.#senders.values());
  }

  /**
   * How much of a claim's reservation older pods have, and this pod's earlier volumes. Otherwise a tenant could book
   * a whole disk with many pods on one volume. `undefined` if that is not known yet.
   */
  #takenByOlder(uid: string, claimName: string, key: IoKey, own: ClaimAmounts): bigint | undefined {
    let taken = own.get(claimName)?.[key] ?? 0n;
    for (const other of this.#deps.usersOf(uid, claimName)) {
      if (other === uid) break;
      this.#dependants.set(other, (this.#dependants.get(other) ?? new Set<string>()).add(uid));
      const amounts = this.#amounts.get(other);
      if (!amounts) return undefined;
      const amount = amounts.get(claimName)?.[key] ?? 0n;
      if (amount > taken) taken = amount;
    }
    return taken;
  }

  #setAmounts(uid: string, amounts: ClaimAmounts | undefined): void {
    const isSame = amounts && isDeepStrictEqual(amounts, this.#amounts.get(uid));
    if (amounts) this.#amounts.set(uid, amounts);
    else this.#amounts.delete(uid);
    if (isSame) return;
    for (const dependant of this.#dependants.get(uid) ?? []) this.#deps.requestPass(dependant);
    this.#dependants.delete(uid);
  }

  #answerTo(
    uid: string,
    request: ReservationRequest,
  ): Pick<ReservationOutcome, 'disks' | 'held' | 'condition' | 'isWaiting'> {
    const { requests = [], results = [], failure } = this.#answers.get(uid) ?? {};
    const result = results.find(({ volume, key }) => volume === request.volume && key === request.key);
    if (result && requests.some((each) => isDeepStrictEqual(each, request)))
      return { disks: result.disks, held: result.held, condition: result.condition, isWaiting: false };
    const condition = pending(
      failure === undefined ? 'Writing' : 'WriteFailed',
      failure ?? 'it is being written',
    );
    return { disks: result?.disks ?? [], held: result?.held ?? 0n, condition, isWaiting: true };
  }

  /** One call for a pod is under way at a time, and only the latest waits behind it. */
  #send(uid: string, pod: ReservingPod | null): void {
    this.#next.set(uid, pod);
    if (this.#senders.has(uid)) return;
    const sender = async (): Promise<void> => {
      for (let next = this.#next.get(uid); next !== undefined; next = this.#next.get(uid)) {
        this.#next.delete(uid);
        await this.#reconcile(uid, next);
      }
      this.#senders.delete(uid);
    };
    this.#senders.set(uid, sender());
  }

  async #reconcile(uid: string, pod: ReservingPod | null): Promise<void> {
    const { reservations, requestPass } = this.#deps;
    const previous = this.#answers.get(uid);
    if (!pod) {
      this.#answers.delete(uid);
      reservations.forget(uid);
      return;
    }
    const { requests } = pod;
    const answer = await reservations.reconcile(pod).then(
      (results): Answer => ({ requests, results }),
      (error: unknown): Answer => ({ requests, results: [], failure: messageOf(error) }),
    );
    if (requests.length === 0 && answer.failure === undefined) this.#answers.delete(uid);
    else this.#answers.set(uid, answer);
    if (!isDeepStrictEqual(this.#answers.get(uid), previous)) requestPass(uid);
  }
}
