import { allowedGpus, type NamedGpu, strategyOf } from '../../shared/gpu/annotations.js';
import { sum, type Tenant } from '../../shared/gpu/load.js';
import {
  type Applicant,
  type PlaceableGpu,
  placePod,
  type Room,
  roomsLeft,
  type Strategy,
} from '../../shared/gpu/placement.js';
import type { Refusal } from '../../shared/gpu/condition.js';
import { parseRequest, type Rules } from '../../shared/gpu/request.js';
import { gpusOf, type Report, uidOf } from '../../shared/report/node-report.js';
import { asksOf, type ClusterPod } from '../cluster/cluster-pod.js';
import { holdersIn } from '../cluster/node-book.js';

/** Fitting a pod is bin packing, and the scheduler asks about hundreds of nodes at once. */
export const MAX_GPU_CONTAINERS = 16;

/** A node's GPUs as its plugin will see them once it has caught up. */
export interface NodeRoom {
  readonly rules: Rules;
  readonly gpus: readonly (PlaceableGpu & NamedGpu)[];
  readonly rooms: readonly Room[];
  /** What it would have with no pod, no other process and no fault. */
  readonly empty: readonly Room[];
}

type Occupants = { readonly containers: readonly Tenant[] }[];

export interface Application {
  readonly applicants: readonly Applicant[];
  readonly strategy: Strategy;
}

/**
 * `pods` are those that are on the node or on their way, in the order in which they came. Any that the report
 * gives no GPU are placed as the plugin would place them. The allocations of `leaving` count as free.
 */
export function nodeRoomOf(
  report: Report,
  pods: Iterable<ClusterPod>,
  leaving: (uid: string) => boolean = () => false,
): NodeRoom {
  const reported = gpusOf(report);
  const gpus = reported.map(
    ({ uuid, model, minor, memory, occupiedMemory, healthy, fault, restriction }) => ({
      uuid,
      model,
      minor,
      memoryBytes: memory,
      occupiedBytes: occupiedMemory,
      fault: healthy ? undefined : (fault ?? 'unhealthy'),
      restriction,
    }),
  );
  const held = reported.map(({ uuid, allocations }) => ({
    uuid,
    ...allocations
      .filter((allocation) => !leaving(uidOf(allocation)))
      .reduce((load, { core, memory }) => sum(load, { core, memoryBytes: memory }), {
        core: 0,
        memoryBytes: 0,
      }),
  }));
  // Placement needs only the totals, so one occupant stands for all that are reported.
  const occupants: Occupants = [{ containers: [{ role: 'app', gpus: held }] }];
  const node = { rules: report.rules, gpus };
  const holders = holdersIn(report);
  for (const pod of pods) {
    if (holders.has(pod.uid) || pod.asks.length === 0 || isOversized(pod)) continue;
    const containers = place(pod, node, occupants);
    if (!('reason' in containers)) occupants.push({ containers });
  }
  const sound = gpus.map(({ uuid, memoryBytes, restriction }) => ({ uuid, memoryBytes, restriction }));
  return { rules: report.rules, gpus, rooms: roomsLeft(gpus, occupants), empty: roomsLeft(sound, []) };
}

export function isOversized({ asks }: ClusterPod): boolean {
  return asks.length > MAX_GPU_CONTAINERS;
}

/** The plugin's own decision. gpu-manager's choice of whole GPUs is a wish, and its choice for a share a must. */
function place(
  pod: ClusterPod,
  node: Pick<NodeRoom, 'rules' | 'gpus'>,
  occupants: Occupants,
): Tenant[] | Refusal {
  const attempt = (predicated: 'all' | 'shares'): Tenant[] | Refusal => {
    const application = applicationOf(pod, node, predicated);
    if ('reason' in application) return application;
    return placePod(application.applicants, node.gpus, occupants, application.strategy);
  };
  const placed = attempt('all');
  return node.rules.gpuManager && 'reason' in placed ? attempt('shares') : placed;
}

/** Applies a node's rules and the pod's annotations. */
export function applicationOf(
  pod: ClusterPod,
  { rules, gpus }: Pick<NodeRoom, 'rules' | 'gpus'>,
  predicated: 'all' | 'shares',
): Application | Refusal {
  const annotated = Object.keys(pod.annotations).length > 0;
  const applicants: Applicant[] = [];
  for (const { container: name, role, appIndex, core, memory } of asksOf(pod, rules.names)) {
    const request = parseRequest(name, core, memory, rules);
    if ('reason' in request) return request;
    const bound = rules.gpuManager && role === 'app' && (predicated === 'all' || request.kind === 'share');
    const allowed = annotated ? allowedGpus(pod.annotations, gpus, bound ? appIndex : undefined) : undefined;
    if (allowed && 'reason' in allowed) return allowed;
    applicants.push({ name, role, request, allowed });
  }
  const strategy = strategyOf(pod.annotations);
  return typeof strategy === 'object' ? strategy : { applicants, strategy };
}
