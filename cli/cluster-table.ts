import type { ClusterStatus, GpuSummary, NodeSummary } from '../monitor/index.js';
import { shortUuid } from '../shared/gpu/gpu-uuid.js';
import { memoryUnits } from '../shared/gpu/resources.js';
import { renderTable } from './table.js';

const NODE_HEADER = [
  'NODE',
  'REPORT',
  'GPUS',
  'HEALTHY',
  'FREE-CORE',
  'LARGEST-FREE',
  'WAITING',
  'ANOMALIES',
];
const GPU_HEADER = ['NODE', 'GPU', 'UUID', 'MODEL', 'ZONE', 'PODS', 'FREE-CORE', 'FREE-MEMORY', 'HEALTH'];

/** `ration status --cluster`, for people. */
export function renderClusterStatus({ nodes }: ClusterStatus): string {
  if (nodes.length === 0) return 'No node has a NodeReport or offers GPUs.';
  const gpus = nodes.flatMap(({ name, gpus }) => gpus.map((gpu) => [name, ...gpuCells(gpu)]));
  const waiting = nodes.flatMap(({ name, waiting }) =>
    waiting.map(({ consumer, reason }) => [name, consumer.replace(/\/[^/]*$/, ''), reason]),
  );
  const anomalies = nodes.flatMap(({ name, anomalies }) =>
    anomalies.map(({ reason, message }) => [name, reason, message]),
  );
  return [
    renderTable(NODE_HEADER, nodes.map(nodeCells)),
    gpus.length > 0 && renderTable(GPU_HEADER, gpus),
    waiting.length > 0 && renderTable(['NODE', 'WAITING', 'REASON'], waiting),
    anomalies.length > 0 ? renderTable(['NODE', 'ANOMALY', 'MESSAGE'], anomalies) : 'No anomalies.',
  ]
    .filter(Boolean)
    .join('\n\n');
}

function nodeCells({ name, report, gpus: listed, waiting, anomalies }: NodeSummary): string[] {
  const gpus = listed.filter(({ restriction }) => restriction !== 'LeftOut');
  const free = gpus.map(({ coreFree }) => coreFree);
  const counts = [
    gpus.length,
    gpus.filter(({ healthy }) => healthy).length,
    free.reduce((sum, core) => sum + core, 0),
    Math.max(0, ...free),
    waiting.length,
  ];
  return [
    name,
    report,
    ...counts.map((count) => (report === 'present' ? String(count) : '?')),
    String(anomalies.length),
  ];
}

function gpuCells(gpu: GpuSummary): string[] {
  return [
    String(gpu.index),
    shortUuid(gpu.uuid),
    gpu.model,
    String(gpu.zone ?? '?'),
    String(gpu.allocations.length),
    String(gpu.coreFree),
    `${memoryUnits(gpu.memoryFreeBytes)} (${Math.floor(gpu.memoryFreeBytes / 2 ** 20)}Mi)`,
    [gpu.healthy ? 'healthy' : `UNHEALTHY: ${gpu.fault ?? ''}`, gpu.restriction, gpu.released && 'released']
      .filter(Boolean)
      .join(', '),
  ];
}
