import { podLoad } from '../../shared/gpu/load.js';
import { type Applicant, describeRequests, type Room, sketchPod } from '../../shared/gpu/placement.js';
import { CORE_PER_GPU } from '../../shared/gpu/resources.js';
import { admits } from '../../shared/gpu/restriction.js';
import type { ClusterPod } from '../cluster/cluster-pod.js';
import { applicationOf, isOversized, MAX_GPU_CONTAINERS, type NodeRoom } from './node-room.js';

/** kube-scheduler's range for an extender's scores. */
const MAX_SCORE = 10;

export type Verdict =
  | { readonly fits: true }
  /** `hopeless` if no pod's leaving would help. */
  | { readonly fits: false; readonly message: string; readonly hopeless: boolean };

const FITS: Verdict = { fits: true };

/**
 * Whether a node has room for a pod. One without a usable report passes, since the scheduler has checked its
 * totals. A message names nothing of the node: the scheduler's Event counts the nodes that gave the same one.
 */
export function judge(pod: ClusterPod, node: NodeRoom | undefined): Verdict {
  if (isOversized(pod)) {
    const message = `the pod has ${pod.asks.length} GPU containers, and the extender places at most ${MAX_GPU_CONTAINERS}`;
    return { fits: false, message, hopeless: true };
  }
  if (!node) return FITS;
  const application = applicationOf(pod, node, 'shares');
  if ('reason' in application) {
    const message =
      application.reason === 'NoMatchingGpu' ? "no GPU matches the pod's annotations" : application.message;
    return { fits: false, message, hopeless: true };
  }
  const { applicants } = application;
  if (fitsIn(applicants, node.rooms)) return FITS;
  const wants = describeRequests(applicants);
  if (fitsIn(applicants, node.empty))
    return { fits: false, message: `no GPU has room for ${wants}`, hopeless: false };
  const restrictions = [...new Set(node.gpus.flatMap(({ restriction }) => restriction ?? []))].sort();
  const lack =
    restrictions.length > 0
      ? `too few, too small or restricted (${restrictions.join(', ')})`
      : 'too few or too small';
  return { fits: false, message: `the GPUs are ${lack} for ${wants}`, hopeless: true };
}

/**
 * A share is scored by how full it leaves its GPU, and whole GPUs by how full they leave their node. It is zero
 * where the pod does not fit, or nothing is known.
 */
export function score(pod: ClusterPod, node: NodeRoom | undefined): number {
  if (!node || isOversized(pod)) return 0;
  const application = applicationOf(pod, node, 'shares');
  if ('reason' in application || application.applicants.length === 0) return 0;
  const { applicants, strategy } = application;
  const placed = sketchPod(applicants, usable(applicants, node.rooms), strategy);
  if (!placed) return 0;

  const whole = applicants.some(({ request }) => request.kind === 'whole');
  let counted = 0;
  let used = 0;
  for (const { gpu, free } of node.rooms) {
    const { core } = podLoad(placed, gpu.uuid);
    if (core === 0 && !whole) continue;
    counted += CORE_PER_GPU;
    used += CORE_PER_GPU - Math.max(0, free.core - core);
  }
  const fullness = Math.round((MAX_SCORE * used) / counted);
  return strategy === 'pack' ? fullness : MAX_SCORE - fullness;
}

/**
 * Placement's search is too slow to run on each of hundreds of nodes. It is not needed where a container fits
 * nowhere even alone, nor where each can have GPUs to itself.
 */
function fitsIn(applicants: readonly Applicant[], rooms: readonly Room[]): boolean {
  const taken: Room[] = [];
  let apart = true;
  for (const applicant of applicants) {
    const count = applicant.request.kind === 'whole' ? applicant.request.count : 1;
    let open = 0;
    let own = 0;
    for (const room of rooms) {
      if (!holdsAlone(room, applicant)) continue;
      open++;
      if (taken.includes(room)) continue;
      taken.push(room);
      if (++own === count) break;
    }
    if (open < count) return false;
    apart &&= own === count;
  }
  return apart || sketchPod(applicants, usable(applicants, rooms)) !== undefined;
}

function usable(applicants: readonly Applicant[], rooms: readonly Room[]): Room[] {
  return rooms.filter((room) => applicants.some((applicant) => holdsAlone(room, applicant)));
}

/** Whether placement could give a container this GPU if it were alone in its pod. */
function holdsAlone({ gpu, free }: Room, { request, allowed }: Applicant): boolean {
  const roomy =
    request.kind === 'whole'
      ? free.core >= CORE_PER_GPU &&
        free.memoryBytes >= gpu.memoryBytes &&
        gpu.memoryBytes * request.count >= request.memoryBytes
      : free.core >= request.core && free.memoryBytes >= request.memoryBytes;
  return (
    roomy && gpu.fault === undefined && admits(gpu, request.kind) && (allowed?.includes(gpu.uuid) ?? true)
  );
}
