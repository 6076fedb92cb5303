import { isDeepStrictEqual } from 'node:util';
import * as z from 'zod';
import { GPU_LABELS } from '../../shared/annotation-keys.js';
import type { KubeClient } from '../../shared/kube/index.js';
import { arrayOf } from '../../shared/service/collection-schemas.js';
import { clusterNodeSchema, GPU_CONDITION, type GpuNodeStatus } from '../cluster/cluster-node.js';

const conditionsSchema = z.object({
  metadata: z.object({ resourceVersion: z.string() }),
  status: z.object({ conditions: arrayOf(z.looseObject({ type: z.string() })).default([]) }).prefault({}),
});

/** Writes what differs on the Node as it is now, which the cache may not show yet. Says whether anything did. */
export async function patchNode(
  client: Pick<KubeClient, 'request'>,
  name: string,
  wanted: GpuNodeStatus,
  signal: AbortSignal,
): Promise<boolean> {
  const path = `/api/v1/nodes/${encodeURIComponent(name)}`;
  let node = await client.request('GET', path, { signal });
  const actual = clusterNodeSchema.parse(node).gpuStatus;
  if (!isDeepStrictEqual(actual.labels, wanted.labels)) {
    const labels = Object.fromEntries(
      Object.values(GPU_LABELS).map((key) => [key, wanted.labels[key] ?? null]),
    );
    node = await client.request('PATCH', path, { body: { metadata: { labels } }, signal });
  }
  if (!isDeepStrictEqual(actual.condition, wanted.condition))
    await client.request('PATCH', `${path}/status`, { body: conditionPatch(node, wanted), signal });
  return !isDeepStrictEqual(actual, wanted);
}

/** A merge patch replaces the whole list. With the resourceVersion, it fails rather than undo kubelet's latest write. */
function conditionPatch(node: unknown, { condition }: GpuNodeStatus): object {
  const { metadata, status } = conditionsSchema.parse(node);
  const before = status.conditions.find(({ type }) => type === GPU_CONDITION);
  const conditions = status.conditions.filter(({ type }) => type !== GPU_CONDITION);
  if (condition) {
    const now = new Date().toISOString();
    const lastTransitionTime = before?.status === condition.status ? before.lastTransitionTime : now;
    conditions.push({ type: GPU_CONDITION, ...condition, lastHeartbeatTime: now, lastTransitionTime });
  }
  return { metadata, status: { conditions } };
}
