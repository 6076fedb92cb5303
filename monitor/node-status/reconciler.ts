import { isDeepStrictEqual } from 'node:util';
import { type EventRecorder, KubeApiError, type KubeClient, WorkQueue } from '../../shared/kube/index.js';
import { codeOf, type Logger, messageOf } from '../../shared/service/index.js';
import type { Cluster } from '../cluster/cluster.js';
import type { GpuNodeStatus } from '../cluster/cluster-node.js';
import { patchNode } from './node-patch.js';
import { wantedStatus } from './wanted-status.js';

const CONCURRENCY = 4;
/** Every watcher of nodes hears each write, so a report that keeps changing is followed no faster than this. */
const REST_MS = 1000;
const BACKOFF = { initialMs: 1000, maxMs: 60_000 };

interface NodeStatusDependencies {
  client: Pick<KubeClient, 'request'>;
  cluster: Cluster;
  events: Pick<EventRecorder, 'record'>;
  onOutcome: (outcome: 'written' | 'failed') => void;
  log: Logger;
}

/** Keeps each Node's GPU labels and condition in step with its report, until `signal` aborts. */
export function reconcileNodeStatus(
  { client, cluster, events, onOutcome, log }: NodeStatusDependencies,
  signal: AbortSignal,
): void {
  /** The nodes whose last write failed. Each is backing off, and has had its Event. */
  const failing = new Set<string>();

  /** Undefined if there is nothing to write, or the cache cannot tell. */
  function pendingStatus(name: string): GpuNodeStatus | undefined {
    const info = cluster.nodeInfo(name);
    if (!info?.node || !cluster.current) return undefined;
    const wanted = wantedStatus(info.node, info);
    return isDeepStrictEqual(wanted, info.node.gpuStatus) ? undefined : wanted;
  }

  async function reconcile(name: string): Promise<'done' | 'retry'> {
    const wanted = pendingStatus(name);
    try {
      if (wanted && (await patchNode(client, name, wanted, signal))) onOutcome('written');
    } catch (error) {
      // kubelet wrote in between, which is routine.
      if (signal.aborted || (error instanceof KubeApiError && error.status === 409)) return 'retry';
      if (codeOf(error) !== 'not-found') {
        reportFailure(name, error);
        return 'retry';
      }
    }
    failing.delete(name);
    return 'done';
  }

  function reportFailure(name: string, error: unknown): void {
    onOutcome('failed');
    if (failing.has(name)) return;
    failing.add(name);
    const denied = error instanceof KubeApiError && error.status === 403;
    const advice = denied ? '; install the component node-status' : '';
    const message = `cannot write the node's GPU labels and condition: ${messageOf(error)}${advice}`;
    events.record(
      { kind: 'Node', namespace: '', name, uid: name },
      { type: 'Warning', reason: 'NodeStatusNotWritten', message },
    );
  }

  const queue = new WorkQueue<string>({
    work: reconcile,
    onError: (node, err) => log.error({ err, node }, "cannot reconcile a node's status"),
    concurrency: CONCURRENCY,
    backoff: BACKOFF,
    restMs: () => REST_MS,
  });
  const enqueue = (name: string): void => {
    // Adding a node would cut its back-off short, each time that one of its pods changes.
    if (!failing.has(name) && pendingStatus(name)) queue.add(name);
  };
  const enqueueAll = (): void => {
    for (const { name } of cluster.nodeInfos()) enqueue(name);
  };
  cluster.on('node', enqueue).on('synced', enqueueAll);
  signal.addEventListener('abort', () => {
    cluster.off('node', enqueue).off('synced', enqueueAll);
    void queue.stop();
  });
  enqueueAll();
}
