import { allowedGpus, type Annotations, type NamedGpu, strategyOf } from '../../shared/gpu/annotations.js';
import type { Role } from '../../shared/gpu/grant.js';
import { type Applicant, type PlaceableGpu, placePod } from '../../shared/gpu/placement.js';
import { NO_DRIVER, type Refusal } from '../../shared/gpu/condition.js';
import { parseRequest, type Rules } from '../../shared/gpu/request.js';
import type { AdmittedPod, Admissions } from '../kubelet/kubelet-checkpoint.js';
import type { Occupancy } from '../usage/memory-tracker.js';
import type { PlacedPod } from './placements-format.js';
import type { Token } from '../kubelet/token.js';

/** A pod that has not ended, as the API server describes it. */
export interface LivePod {
  /** For a static pod this is its mirror's UID, not the one that kubelet uses. */
  readonly apiUid: string;
  readonly namespace: string;
  readonly name: string;
  readonly annotations: Annotations;
  /** The names in `spec.containers`. */
  readonly appContainers: readonly string[];
  /** Those that ask for either resource, in the order in which they start. */
  readonly containers: readonly { readonly name: string; readonly role: Role }[];
}

/** Whatever could not be observed is left undefined, and is never taken as evidence. */
export interface Observation {
  readonly rules: Rules;
  readonly gpus: readonly (PlaceableGpu & NamedGpu)[] | undefined;
  /** It is read only while a pod waits for a GPU. */
  readonly occupancy?: Occupancy | undefined;
  readonly placed: readonly PlacedPod[];
  /** Pods that have a spec but are not among `placed`, as their specs describe them. */
  readonly forgotten: readonly PlacedPod[];
  readonly admitted: Admissions | undefined;
  /** By UID. `ended` is certain: a pod that a cache merely lacks has no entry. */
  readonly pods: ReadonlyMap<string, LivePod | 'ended'>;
  /** The UIDs of pods with a container that is running or about to. */
  readonly running: ReadonlySet<string> | undefined;
  /** The CDI specs on disk, with the GPUs that each gives. */
  readonly published: ReadonlyMap<Token, readonly string[]>;
}

export interface Plan {
  readonly placed: readonly PlacedPod[];
  /** Why pods may start no container, by UID. One whose GPU has failed is placed too. */
  readonly refused: ReadonlyMap<string, Refusal>;
  /** Specs that no container will ask for again. */
  readonly obsolete: readonly Token[];
}

/** Whether a pod will start no more containers. kubelet drops from its checkpoint only pods that it is done with. */
export function isOver(uid: string, { admitted, pods }: Pick<Observation, 'admitted' | 'pods'>): boolean {
  return pods.get(uid) === 'ended' || admitted?.has(uid) === false;
}

/** Decides which pods keep their shares, and places those that have none. */
export function plan(seen: Observation): Plan {
  // A force-deleted pod leaves the API at once, while its processes still hold their memory.
  const placed = [...seen.placed, ...seen.forgotten.filter(({ uid }) => isOver(uid, seen))]
    .filter(({ uid }) => !isOver(uid, seen) || (seen.running?.has(uid) ?? true))
    .map((pod) => withCurrentTokens(pod, seen.admitted?.get(pod.uid)));

  const refused = new Map<string, Refusal>();
  const active = [...(seen.admitted?.values() ?? [])].filter(({ uid }) => !isOver(uid, seen));
  const waiting = active.filter(({ uid }) => !placed.some((pod) => pod.uid === uid));
  for (const pod of inPlacingOrder(waiting, seen.published)) {
    let outcome = decide(pod, placed, seen, 'all');
    // gpu-manager holds a share to the GPU that its scheduler chose, but gives whatever whole GPUs are free.
    if (seen.rules.gpuManager && typeof outcome === 'object' && 'reason' in outcome) {
      outcome = decide(pod, placed, seen, 'shares');
    }
    if (outcome === 'admitting') continue;
    if ('reason' in outcome) refused.set(pod.uid, outcome);
    else placed.push(outcome);
  }

  for (const pod of placed.filter(({ uid }) => !isOver(uid, seen))) {
    const refusal = faultOf(pod, seen.gpus ?? []);
    if (refusal) refused.set(pod.uid, refusal);
  }

  const needed = new Set([...placed, ...active].flatMap(tokensOf));
  // Without kubelet's checkpoint, a spec that we know nothing of may be that of a running container.
  const known = seen.admitted ? [...seen.published.keys()] : seen.placed.flatMap(tokensOf);
  return { placed, refused, obsolete: known.filter((token) => !needed.has(token)) };
}

function faultOf({ containers }: PlacedPod, gpus: readonly PlaceableGpu[]): Refusal | undefined {
  for (const { uuid, fault } of gpus) {
    if (fault === undefined || !containers.some(({ gpus }) => gpus.some((grant) => grant.uuid === uuid)))
      continue;
    const message = `its GPU ${uuid} is unhealthy: ${fault}. No container of the pod starts until it recovers; delete the pod to move it`;
    return { reason: 'GpuUnhealthy', message };
  }
  return undefined;
}

/** kubelet allocates again when it has lost its checkpoint, or a static pod returns. The GPUs stay. */
function withCurrentTokens(pod: PlacedPod, admitted: AdmittedPod | undefined): PlacedPod {
  const containers = pod.containers.map((container) => ({
    ...container,
    token: admitted?.containers.find(({ name }) => name === container.name)?.token ?? container.token,
  }));
  return { ...pod, containers };
}

/** Pods that have a spec, though the state file forgot them, may be running. The rest go as they were admitted. */
function inPlacingOrder(pods: readonly AdmittedPod[], published: Observation['published']): AdmittedPod[] {
  const rank = (pod: AdmittedPod): string => {
    const tokens = tokensOf(pod).sort();
    return `${tokens.some((token) => published.has(token)) ? 0 : 1}${tokens[0] ?? ''}`;
  };
  return pods.toSorted((a, b) => (rank(a) < rank(b) ? -1 : Number(rank(a) > rank(b))));
}

function decide(
  admitted: AdmittedPod,
  others: readonly PlacedPod[],
  seen: Observation,
  predicated: 'all' | 'shares',
): PlacedPod | Refusal | 'admitting' {
  const pod = seen.pods.get(admitted.uid);
  if (typeof pod !== 'object') {
    return {
      reason: 'PodUnknown',
      message: 'the API server has not shown this pod yet; check that the agent can reach it',
    };
  }

  // A pod with a spec may be running. It keeps its GPUs, whatever has become of them, its annotations or the rules.
  const known = tokensOf(admitted).some((token) => seen.published.has(token));
  const rules = known ? { ...seen.rules, minShareMemory: 1, sharing: true } : seen.rules;
  const annotations = known ? {} : pod.annotations;
  const gpus = known
    ? seen.gpus?.map((gpu) => ({ ...gpu, fault: undefined, restriction: undefined }))
    : seen.gpus;

  const applicants: (Applicant & { token: Token })[] = [];
  for (const { name, role } of pod.containers) {
    // kubelet writes its checkpoint after each container.
    const allocation = admitted.containers.find((container) => container.name === name);
    if (!allocation) return 'admitting';
    const request = parseRequest(name, allocation.ids.core.length, allocation.ids.memory.length, rules);
    if ('reason' in request) return request;
    const { token } = allocation;
    if (!token) {
      const message = `another device plugin allocated container "${name}"; delete the pod so that it is admitted again`;
      return { reason: 'AllocationUnknown', message };
    }
    const bound = rules.gpuManager && role === 'app' && (predicated === 'all' || request.kind === 'share');
    const index = bound ? pod.appContainers.indexOf(name) : undefined;
    const allowed = seen.published.get(token) ?? (gpus && allowedGpus(annotations, gpus, index));
    if (allowed && 'reason' in allowed) return allowed;
    applicants.push({ name, role, request, token, allowed });
  }

  const strategy = strategyOf(annotations);
  if (typeof strategy === 'object') return strategy;
  if (!gpus) return NO_DRIVER;
  const occupancy = known ? undefined : seen.occupancy;
  const place = (overuse: 'stays' | 'ends'): ReturnType<typeof placePod<(typeof applicants)[number]>> => {
    const inUse = gpus.map((gpu) => ({ ...gpu, occupiedBytes: occupancy?.(gpu, others, overuse) }));
    return placePod(applicants, inUse, others, strategy);
  };
  // Memory that is free comes first. But a pod above its share must not keep another from the room that it has taken.
  let placed = place('stays');
  if (occupancy && 'reason' in placed && placed.reason === 'NoRoom') placed = place('ends');
  if ('reason' in placed) return placed;
  const containers = placed.map(({ name, role, token, gpus }) => ({ name, role, token, gpus }));
  return { uid: admitted.uid, namespace: pod.namespace, name: pod.name, containers };
}

export function tokensOf(pod: AdmittedPod | PlacedPod): Token[] {
  return pod.containers.flatMap(({ token }) => token ?? []);
}
