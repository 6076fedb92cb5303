import { gpusOf, uidOf } from '../shared/report/node-report.js';
import type { ClusterPod } from './cluster/cluster-pod.js';
import { allocatedPodUids, type NodeInfo } from './cluster/node-info.js';

/** The reasons that another node may not have. An invalid request would fail on every node. */
const UNFIT = ['NoRoom', 'TooLarge', 'NoMatchingGpu', 'GpuRestricted'];
/** The pod's GPU has failed, and its node's agent cannot move it. */
const FAILED = ['GpuUnhealthy', 'GpuMissing'];

export interface EvictionCandidate {
  readonly pod: ClusterPod;
  readonly cause: 'unfit' | 'failed' | 'draining' | 'upgrading';
  /** The report's reason, or the index of the draining GPU. */
  readonly detail: string;
  /** Whether a controller would make another pod. If not, the pod is only warned. */
  readonly replaceable: boolean;
}

/** The node's pods that should leave it or their GPU, each once. */
export function evictionCandidates({ node, report, pods }: NodeInfo): EvictionCandidate[] {
  if (!report) return [];
  const candidates = new Map<string, EvictionCandidate>();
  const add = (pod: ClusterPod | undefined, cause: EvictionCandidate['cause'], detail: string): void => {
    if (pod && !pod.terminating)
      candidates.set(pod.uid, { pod, cause, detail, replaceable: isReplaceable(pod) });
  };

  const allocated = allocatedPodUids(report);
  // The operator evicts only the pods that ask for NVIDIA's resources, and cannot unload a driver that is in use.
  if (node?.awaitsDriver)
    for (const pod of pods.values())
      if (allocated.has(pod.uid) && pod.controller !== 'DaemonSet') add(pod, 'upgrading', '');
  for (const waiting of report.waiting) {
    const pod = pods.get(uidOf(waiting));
    if (!pod) continue;
    // A DaemonSet's next pod comes to the same node, which helps only if this one has a GPU to leave.
    const helps = allocated.has(pod.uid) || canLeaveNode(pod);
    if (helps && FAILED.includes(waiting.reason)) add(pod, 'failed', waiting.reason);
    else if (UNFIT.includes(waiting.reason) && pod.stage === 'pending' && canLeaveNode(pod))
      add(pod, 'unfit', waiting.reason);
    // It gets the longer delay, as a driver may take minutes to load after a reboot.
    else if (waiting.reason === 'NoDriver' && canLeaveNode(pod)) add(pod, 'unfit', waiting.reason);
  }
  // Last, so that it wins: a drain has no delay.
  for (const { draining, index, allocations } of gpusOf(report))
    if (draining) for (const each of allocations) add(pods.get(uidOf(each)), 'draining', String(index));
  return [...candidates.values()];
}

/** A static pod's controller is its Node, and evicting its mirror stops no container. */
function isReplaceable({ controller }: ClusterPod): boolean {
  return controller !== undefined && controller !== 'Node';
}

function canLeaveNode(pod: ClusterPod): boolean {
  return isReplaceable(pod) && pod.controller !== 'DaemonSet';
}
