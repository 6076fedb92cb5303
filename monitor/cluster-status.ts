import { freeOf, sum } from '../shared/gpu/load.js';
import type { Restriction } from '../shared/gpu/restriction.js';
import { KubeClient } from '../shared/kube/index.js';
import { gpusOf } from '../shared/report/node-report.js';
import { createLogger, pause, RationError } from '../shared/service/index.js';
import { type Anomaly, findAnomalies, keyOf } from './audit/checks.js';
import { Cluster } from './cluster/cluster.js';
import type { NodeBook } from './cluster/node-book.js';

/** Long enough for a plugin to report a pod that has just come or gone. */
const SECOND_LOOK_MS = 2000;

export interface GpuSummary {
  index: number;
  uuid: string;
  model: string;
  /** Null if the machine does not say. */
  zone: number | null;
  healthy: boolean;
  fault: string | null;
  restriction?: Restriction;
  memoryBytes: number;
  /** Both are zero while it is unhealthy. */
  coreFree: number;
  memoryFreeBytes: number;
  allocations: { consumer: string; core: number; memoryBytes: number }[];
}

export interface NodeSummary {
  name: string;
  report: 'present' | 'missing' | 'malformed';
  gpus: GpuSummary[];
  waiting: { consumer: string; reason: string }[];
  anomalies: { reason: string; message: string }[];
}

/** What `ration status --cluster -o json` prints: the nodes that have a report, offer GPUs or have an anomaly. */
export interface ClusterStatus {
  nodes: NodeSummary[];
}

/** Reads the API server and runs the monitor's checks, so it needs no monitor. */
export async function readClusterStatus(kubeconfig: string | undefined): Promise<ClusterStatus> {
  const client = new KubeClient({ kubeconfig });
  const cluster = new Cluster(client, createLogger('status', 'silent'));
  const abort = new AbortController();
  const { signal } = abort;
  const failed = (problem: string): void => abort.abort(new RationError('unavailable', problem));
  cluster.observe({ failed }, signal);
  const watching = cluster.run(signal);
  try {
    await cluster.filled(signal);
    const keysOf = (book: NodeBook): Set<string> => new Set(findAnomalies(book).map(keyOf));
    const first = new Map(cluster.books().map((book) => [book.name, keysOf(book)]));
    if ([...first.values()].some(({ size }) => size > 0)) await pause(SECOND_LOOK_MS, signal);
    signal.throwIfAborted();
    const nodes = cluster.books().flatMap((book) => {
      const anomalies = findAnomalies(book).filter((anomaly) => first.get(book.name)?.has(keyOf(anomaly)));
      return book.report || book.flaw || book.node?.offers.length || anomalies.length > 0
        ? summarize(book, anomalies)
        : [];
    });
    return { nodes: nodes.sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true })) };
  } finally {
    abort.abort();
    await watching;
    client.close();
  }
}

function summarize({ name, report, flaw }: NodeBook, anomalies: readonly Anomaly[]): NodeSummary {
  const gpus = (report ? gpusOf(report) : []).map((gpu): GpuSummary => {
    const { index, uuid, model, healthy, restriction, memory: memoryBytes } = gpu;
    const allocations = gpu.allocations.map(({ consumer, core, memory }) => ({
      consumer,
      core,
      memoryBytes: memory,
    }));
    const free = freeOf(
      { memoryBytes, occupiedBytes: gpu.occupiedMemory, restriction },
      allocations.reduce(sum, { core: 0, memoryBytes: 0 }),
    );
    return {
      ...{ index, uuid, model },
      zone: gpu.zoneUnknown ? null : (report?.zones.find((zone) => zone.gpus.includes(gpu))?.id ?? null),
      healthy,
      fault: gpu.fault ?? null,
      ...(restriction && { restriction }),
      memoryBytes,
      coreFree: healthy ? free.core : 0,
      memoryFreeBytes: healthy ? free.memoryBytes : 0,
      allocations,
    };
  });
  return {
    name,
    report: report ? 'present' : flaw ? 'malformed' : 'missing',
    gpus,
    waiting: report?.waiting ?? [],
    anomalies: anomalies.map(({ reason, message }) => ({ reason, message })),
  };
}
