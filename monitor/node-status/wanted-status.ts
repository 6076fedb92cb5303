import { GPU_LABELS } from '../../shared/annotation-keys.js';
import { gpusOf, type Report } from '../../shared/report/node-report.js';
import { excerpt } from '../../shared/service/excerpt.js';
import type { ClusterNode, GpuCondition, GpuNodeStatus } from '../cluster/cluster-node.js';
import type { NodeInfo } from '../cluster/node-info.js';

const MIB = 2 ** 20;
const MAX_LABEL_LENGTH = 63;
const MAX_FAULT_LENGTH = 120;
const MAX_MESSAGE_LENGTH = 1024;

/** The labels and the condition that a node should have, by its report. */
export function wantedStatus(
  node: ClusterNode,
  { report, reportError }: Pick<NodeInfo, 'report' | 'reportError'>,
): GpuNodeStatus {
  if (report) return { labels: labelsOf(report), condition: conditionOf(report, node) };
  if (reportError === undefined) return { labels: {}, condition: undefined };
  // A report that cannot be read does not show that the hardware has changed.
  return {
    labels: node.gpuStatus.labels,
    condition: { status: 'Unknown', reason: 'ReportMalformed', message: 'the NodeReport cannot be read' },
  };
}

/** A GPU that `--gpus` leaves out is reported only until its pods have gone. */
function isManaged({ restriction }: { restriction?: string | undefined }): boolean {
  return restriction !== 'LeftOut';
}

/** Unhealthy GPUs count too, so that a fault does not change which pods select the node. */
function labelsOf(report: Report): Record<string, string> {
  const gpus = gpusOf(report).filter(isManaged);
  const products = [...new Set(gpus.map(({ model }) => labelValue(model)))].filter(Boolean);
  const smallest = gpus.reduce((least, { memory }) => Math.min(least, memory || Infinity), Infinity);
  // A pod may get any GPU of its node, so a label promises only what all of them have.
  const labels = {
    [GPU_LABELS.product]: products.length > 1 ? 'mixed' : (products[0] ?? ''),
    [GPU_LABELS.memory]: smallest < Infinity ? labelValue(String(Math.floor(smallest / MIB))) : '',
    [GPU_LABELS.count]: String(gpus.length),
    [GPU_LABELS.driver]: labelValue(report.driverVersion ?? ''),
  };
  return Object.fromEntries(Object.entries(labels).filter(([, value]) => value !== ''));
}

/** A label's value has letters, digits, `-`, `_` and `.`, and a letter or a digit at each end. */
function labelValue(text: string): string {
  return text
    .replace(/[^\w.-]+/g, '-')
    .replace(/^[_.-]+/, '')
    .slice(0, MAX_LABEL_LENGTH)
    .replace(/[_.-]+$/, '');
}

function conditionOf(report: Report, { zeroCoreResources }: ClusterNode): GpuCondition {
  const gpus = gpusOf(report).filter(isManaged);
  if (gpus.length === 0) return { status: 'False', reason: 'NoGpus', message: 'the GPU agent finds no GPU' };
  const faults = gpus
    .filter(({ healthy }) => !healthy)
    .map(
      ({ index, uuid, fault = 'unhealthy' }) => `GPU ${index} (${uuid}): ${excerpt(fault, MAX_FAULT_LENGTH)}`,
    );
  if (faults.length > 0) {
    const message = `${faults.length} of ${gpus.length} unhealthy: ${faults.join('; ')}`;
    return {
      status: 'False',
      reason: 'GpuUnhealthy',
      message: printable(excerpt(message, MAX_MESSAGE_LENGTH)),
    };
  }
  // A report outlives its agent.
  if (zeroCoreResources.includes(report.rules.resourceNames.core)) {
    const message = 'kubelet offers no GPU: the GPU agent is down, or all GPUs are out of service';
    return { status: 'Unknown', reason: 'NoGpuOffered', message };
  }
  return { status: 'True', reason: 'AllGpusHealthy', message: `${gpus.length} of ${gpus.length} healthy` };
}

/** kubectl prints the message. Half a surrogate pair would come back changed, and be written again for ever. */
function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Cs}]/gu, ' ');
}
