import type { EventRecorder, KubeClient } from '../shared/kube/index.js';
import { uidOf } from '../shared/report/node-report.js';
import { type Logger, messageOf, pause } from '../shared/service/index.js';
import type { Cluster } from './cluster/cluster.js';
import { type ClusterPod, labelOf } from './cluster/cluster-pod.js';
import type { NodeInfo } from './cluster/node-info.js';

/** The reasons that another node may not have. An invalid request would fail on every node. */
const UNFIT = ['NoRoom', 'TooLarge', 'NoMatchingGpu', 'GpuRestricted'];
/** The controllers that would put the pod back on the same node. */
const NODE_BOUND = ['DaemonSet', 'Node'];

export interface EvictionOptions {
  /** How long a pod must have fitted no GPU. */
  afterMs: number;
  /** The least time between two evictions in the cluster. */
  intervalMs: number;
}

interface EvictorDependencies {
  client: KubeClient;
  cluster: Cluster;
  events: Pick<EventRecorder, 'record'>;
  onOutcome: (outcome: 'evicted' | 'failed') => void;
  log: Logger;
}

interface StuckPod {
  readonly pod: ClusterPod;
  readonly reason: string;
}

/** The pods that the node's plugin has no GPU for, and that a controller would replace. */
export function stuckPods({ report, pods }: NodeInfo): StuckPod[] {
  return (report?.waiting ?? []).flatMap((waiting) => {
    const pod = pods.get(uidOf(waiting));
    const { reason } = waiting;
    if (pod?.stage !== 'pending' || pod.terminating || !UNFIT.includes(reason)) return [];
    return pod.controller === undefined || NODE_BOUND.includes(pod.controller) ? [] : { pod, reason };
  });
}

/** Evicts stuck pods one at a time, the longest waiting first, until `signal` aborts. */
export async function evictUnfit(
  { afterMs, intervalMs }: EvictionOptions,
  dependencies: EvictorDependencies,
  signal: AbortSignal,
): Promise<void> {
  const { cluster } = dependencies;
  /** By node and UID. */
  const waits = new Map<string, Map<string, StuckPod & { since: number }>>();
  function update(name: string): void {
    const info = cluster.nodeInfo(name);
    const stuck = info ? stuckPods(info) : [];
    const since = ({ uid }: ClusterPod): number => waits.get(name)?.get(uid)?.since ?? performance.now();
    if (stuck.length === 0) waits.delete(name);
    else waits.set(name, new Map(stuck.map((each) => [each.pod.uid, { ...each, since: since(each.pod) }])));
  }
  cluster.on('node', update);
  signal.addEventListener('abort', () => cluster.off('node', update));
  for (const { name } of cluster.nodeInfos()) update(name);

  const stopped = (): boolean => signal.aborted;
  while (!stopped()) {
    const [first] = [...waits.values()]
      .flatMap((pods) => [...pods.values()])
      .sort((a, b) => a.since - b.since);
    const dueInMs = first ? first.since + afterMs - performance.now() : afterMs;
    if (first && dueInMs <= 0 && cluster.current) {
      // If the eviction fails, the other pods are tried before this one again.
      first.since = performance.now();
      await evict(first, afterMs, dependencies, signal);
    }
    await pause(dueInMs > 0 ? Math.ceil(dueInMs) : intervalMs, signal);
  }
}

async function evict(
  { pod, reason }: StuckPod,
  afterMs: number,
  { client, events, onOutcome, log }: EvictorDependencies,
  signal: AbortSignal,
): Promise<void> {
  const { namespace, name, uid } = pod;
  const body = {
    apiVersion: 'policy/v1',
    kind: 'Eviction',
    metadata: { namespace, name },
    deleteOptions: { preconditions: { uid } },
  };
  try {
    await client.request('POST', `/api/v1/namespaces/${namespace}/pods/${name}/eviction`, { body, signal });
  } catch (error) {
    onOutcome('failed');
    log.warn({ pod: labelOf(pod), reason: messageOf(error) }, 'cannot evict a pod');
    return;
  }
  onOutcome('evicted');
  const message = `evicted: it fitted no GPU of node ${pod.nodeName ?? ''} for ${afterMs / 1000} s (${reason})`;
  events.record(
    { kind: 'Pod', namespace, name, uid },
    { type: 'Warning', reason: 'GpuShareEvicted', message },
  );
}
