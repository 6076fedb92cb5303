import { CORE_PER_GPU } from '../../shared/gpu/resources.js';
import type { Node } from '../../shared/report/node.js';
import { gpusOf, type Report, uidOf } from '../../shared/report/node-report.js';
import { formatBytes, formatQuantity, quantityOf, total } from '../../shared/kube/quantity.js';
import { labelOf } from '../cluster/cluster-pod.js';
import { gpuPodsOf, allocatedPodUids, type NodeInfo } from '../cluster/node-info.js';

/** These are Event reasons and metric labels. */
export type AnomalyReason =
  | 'NumaExclusiveShared'
  | 'ZoneCpuMismatch'
  | 'ZoneMemoryExceedsNode'
  | 'ZoneOverallocated'
  | 'GpuOverallocated'
  | 'AllocationWithoutPod'
  | 'PodNotReported'
  | 'ReportWithoutNode'
  | 'ReportMalformed';

export interface Anomaly {
  readonly reason: AnomalyReason;
  /** The zone, GPU or pod that it is about, so that a run of short races does not look like one lasting fault. */
  readonly subject: string;
  readonly message: string;
  /** `message` without the names of pods: a Node's Events are in the namespace `default`, whose users can read them. */
  readonly eventMessage?: string;
}

const FORMATS = { cpu: formatQuantity, memory: formatBytes };

export function keyOf({ reason, subject }: Anomaly): string {
  return `${reason} ${subject}`;
}

/** One node's anomalies at this moment. */
export function findAnomalies(info: NodeInfo): Anomaly[] {
  const { node, report, reportError } = info;
  if (reportError !== undefined)
    return [
      { reason: 'ReportMalformed', subject: '', message: `cannot read the NodeReport: ${reportError}` },
    ];
  if (!node) {
    const message = `there is a NodeReport but no Node "${info.name}"; delete the report`;
    return report ? [{ reason: 'ReportWithoutNode', subject: '', message }] : [];
  }
  if (!report) return unreportedPods(info);
  return [
    ...sharedExclusiveZones(report),
    ...wrongTotals(report, node),
    ...overallocatedZones(report),
    ...overallocatedGpus(report),
    ...allocationsWithoutPods(report, info),
    ...unreportedPods(info),
  ];
}

function sharedExclusiveZones({ zones }: Report): Anomaly[] {
  return zones.flatMap(({ id, allocations }) =>
    allocations
      .filter(({ numaExclusive }) => numaExclusive)
      .flatMap((exclusive): Anomaly[] => {
        const others = allocations.filter((other) => uidOf(other) !== uidOf(exclusive));
        if (others.length === 0) return [];
        const message = `${exclusive.consumer} is NUMA-exclusive, but shares zone ${id} with ${others.map(({ consumer }) => consumer).join(', ')}`;
        const eventMessage = `the pod with UID ${uidOf(exclusive)} is NUMA-exclusive, but shares zone ${id} with ${others.map(uidOf).join(', ')}`;
        return [
          { reason: 'NumaExclusiveShared', subject: `${id} ${uidOf(exclusive)}`, message, eventMessage },
        ];
      }),
  );
}

function wrongTotals({ zones }: Report, node: Node): Anomaly[] {
  const found: Anomaly[] = [];
  const cpu = total(zones.map(({ allocatable }) => allocatable.cpu));
  if (cpu !== node.allocatable.cpu) {
    const message = `the zones have ${formatQuantity(cpu)} CPU allocatable, but the node has ${formatQuantity(node.allocatable.cpu)}`;
    found.push({ reason: 'ZoneCpuMismatch', subject: '', message });
  }
  const memory = total(zones.map(({ allocatable }) => allocatable.memory));
  if (memory > node.capacity.memory) {
    const message = `the zones have ${formatBytes(memory)} of memory allocatable, but the node's capacity is ${formatBytes(node.capacity.memory)}`;
    found.push({ reason: 'ZoneMemoryExceedsNode', subject: '', message });
  }
  return found;
}

function overallocatedZones({ zones }: Report): Anomaly[] {
  return zones.flatMap(({ id, allocatable, allocations }) =>
    (['cpu', 'memory'] as const).flatMap((resource): Anomaly[] => {
      const given = total(allocations.map(({ requests }) => requests[resource]));
      if (given <= allocatable[resource]) return [];
      const format = FORMATS[resource];
      const message = `zone ${id} has ${resource} ${format(allocatable[resource])} allocatable, but its pods hold ${format(given)}`;
      return [{ reason: 'ZoneOverallocated', subject: `${id} ${resource}`, message }];
    }),
  );
}

function overallocatedGpus(report: Report): Anomaly[] {
  return gpusOf(report).flatMap(({ uuid, memory, allocations }): Anomaly[] => {
    const core = allocations.reduce((sum, each) => sum + each.core, 0);
    const given = total(allocations.map((each) => quantityOf(each.memory)));
    if (core <= CORE_PER_GPU && given <= quantityOf(memory)) return [];
    const message = `${uuid} has core ${CORE_PER_GPU} and memory ${formatBytes(quantityOf(memory))}, but its pods hold core ${core} and memory ${formatBytes(given)}`;
    return [{ reason: 'GpuOverallocated', subject: uuid, message }];
  });
}

function allocationsWithoutPods({ zones }: Report, { pods }: NodeInfo): Anomaly[] {
  const all = zones.flatMap(({ allocations, gpus }) => [
    ...allocations,
    ...gpus.flatMap((gpu) => gpu.allocations),
  ]);
  const orphans = new Map(
    all.filter((each) => !pods.has(uidOf(each))).map((each) => [uidOf(each), each.consumer]),
  );
  return [...orphans].map(([uid, consumer]) => ({
    reason: 'AllocationWithoutPod',
    subject: uid,
    message: `${consumer} holds an allocation, but that pod is gone from this node or has ended`,
    eventMessage: `the pod with UID ${uid} holds an allocation, but is gone from this node or has ended`,
  }));
}

/** The plugin frees an allocation only when its pod has ended or is gone, so a terminating pod counts too. */
function unreportedPods(info: NodeInfo): Anomaly[] {
  const allocated = allocatedPodUids(info.report);
  const where = info.report ? 'the NodeReport gives it no GPU' : 'the node has no NodeReport';
  return gpuPodsOf(info)
    .filter(({ uid, stage }) => stage === 'running' && !allocated.has(uid))
    .map((pod) => ({
      reason: 'PodNotReported',
      subject: pod.uid,
      message: `GPU pod ${labelOf(pod)} is running, but ${where}`,
      eventMessage: `the GPU pod with UID ${pod.uid} is running, but ${where}`,
    }));
}
