import { freeOf, sum } from '../shared/gpu/load.js';
import type { Restriction } from '../shared/gpu/restriction.js';
import { KubeClient } from '../shared/kube/index.js';
import { gpusOf } from '../shared/report/node-report.js';
import { createLogger, pause, RationError } from '../shared/service/index.js';
import { type Anomaly, findAnomalies, keyOf } from './audit/checks.js';
import { Cluster } from './cluster/cluster.js';
import type { NodeInfo } from './cluster/node-info.js';

/** Long enough for a plugin to report a pod that has just come or gone. */
const RECHECK_MS = 2000;

export interface GpuSummary {
  index: number;
  uuid: string;
  model: string;
  /** Null if the machine does not say. */
  zone: number | null;
  healthy: boolean;
  fault: string | null;
  restriction?: Restriction;
  /** It is cordoned and empty, and can be reset. */
  released?: true;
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

/** What `ration status --cluster -o json` prints: the nodes that have a report, advertise GPUs or have an anomaly. */
export interface ClusterStatus {
  nodes: NodeSummary[];
}

/** Reads the API server and runs the monitor's checks, so it needs no monitor. */
export async function readClusterStatus(kubeconfig: string | undefined): Promise<ClusterStatus> {
  const client = new KubeClient({ kubeconfig });
  const cluster = new Cluster(client, createLogger('status', 'silent'));
  const abort = new AbortController();
  const { signal } = abort;
  cluster.on('failed', (problem) => abort.abort(new RationError('unavailable', problem)));
  const watching = cluster.run(signal);
  try {
    await cluster.waitForSync(signal);
    const keysOf = (info: NodeInfo): Set<string> => new Set(findAnomalies(info).map(keyOf));
    const first = new Map(cluster.nodeInfos().map((info) => [info.name, keysOf(info)]));
    if ([...first.values()].some(({ size }) => size > 0)) await pause(RECHECK_MS, signal);
    signal.throwIfAborted();
    const nodes = cluster.nodeInfos().flatMap((info) => {
      const anomalies = findAnomalies(info).filter((anomaly) => first.get(info.name)?.has(keyOf(anomaly)));
      return info.report || info.reportError || info.node?.coreResources.length || anomalies.length > 0
        ? summarize(info, anomalies)
        : [];
    });
    return { nodes: nodes.sort((a, b) => a.name.localeCompare(b.name, 'en', { numeric: true })) };
  } finally {
    abort.abort();
    await watching;
    client.close();
  }
}

function summarize({ name, report, reportError }: NodeInfo, anomalies: readonly Anomaly[]): NodeSummary {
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
      ...(gpu.released && { released: true }),
      memoryBytes,
      coreFree: healthy ? free.core : 0,
      memoryFreeBytes: healthy ? free.memoryBytes : 0,
      allocations,
    };
  });
  return {
    name,
    report: report ? 'present' : reportError ? 'malformed' : 'missing',
    gpus,
    waiting: report?.waiting ?? [],
    anomalies: anomalies.map(({ reason, message }) => ({ reason, message })),
  };
}
