import * as z from 'zod';
import { KubeApiError, type KubeClient } from '../../shared/kube/index.js';
import { may, missingRights, NODE_AGENT_RIGHTS, type Right } from '../../shared/kube/rights.js';
import { failed, ok, skipped, type Outcome, warning } from './finding.js';

export const AGENTS = ['gpu', 'blkio'] as const;
export type AgentName = (typeof AGENTS)[number];

const RIGHTS: Record<AgentName, Right[]> = {
  gpu: NODE_AGENT_RIGHTS,
  blkio: [
    ...NODE_AGENT_RIGHTS,
    ...may(['list', 'watch'], 'persistentvolumeclaims'),
    ...may(['get'], 'persistentvolumes'),
    ...may(['list', 'watch'], 'storageclasses', 'storage.k8s.io'),
  ],
};

/** Without these the sidecar runs, and does not read those objects. */
const POLICY_RIGHTS: Right[] = [
  ...may(['list', 'watch'], 'namespaces'),
  ...may(['list', 'watch'], 'volumeattributesclasses', 'storage.k8s.io'),
];

/** The first release in which kubelet passes a plugin's CDI devices on by default. */
const CDI_MINOR_VERSION = 29;
/** The releases in which kubelet lists a pod's device IDs in its status, in an order that changes. */
const UNORDERED_IDS_MINOR_VERSIONS = [36, 37];

const nodeReply = z.object({
  status: z.object({
    allocatable: z.record(z.string(), z.string()).optional(),
    nodeInfo: z.object({ kubeletVersion: z.string() }),
  }),
});
export type NodeStatus = z.infer<typeof nodeReply>['status'];

/** Asks about the rights of whoever runs the doctor. */
export async function checkRights(client: KubeClient, agents: readonly AgentName[]): Promise<Outcome> {
  const needed = [...new Set(agents.flatMap((agent) => RIGHTS[agent]))];
  const missing = await missingRights(client, needed);
  const fix = "add those to the agent's ClusterRole, and bind that with a ClusterRoleBinding";
  if (missing.length > 0) return failed(`these credentials may not ${missing.join(', ')}`, fix);
  const unread = agents.includes('blkio') ? await missingRights(client, POLICY_RIGHTS) : [];
  if (unread.length > 0)
    return warning(`these credentials may not ${unread.join(', ')}, so IO settings there go unread`, fix);
  return ok(`these credentials have all ${needed.length} that are needed`);
}

export async function readNode(
  client: KubeClient,
  name: string,
): Promise<NodeStatus | 'missing' | 'forbidden'> {
  try {
    return nodeReply.parse(await client.request('GET', `/api/v1/nodes/${encodeURIComponent(name)}`)).status;
  } catch (error) {
    if (error instanceof KubeApiError && error.status === 404) return 'missing';
    if (error instanceof KubeApiError && error.status === 403) return 'forbidden';
    throw error;
  }
}

export function checkNode(
  name: string,
  node: NodeStatus | 'missing' | 'forbidden',
  agents: readonly AgentName[],
): Outcome {
  if (node === 'forbidden')
    return skipped('these credentials may not get nodes, which the agents do not need');
  if (node === 'missing') {
    return failed(
      `the cluster has no node "${name}"`,
      'set --node-name, or NODE_NAME from the field spec.nodeName',
    );
  }
  const { kubeletVersion } = node.nodeInfo;
  if (agents.includes('gpu') && minorOf(kubeletVersion) < CDI_MINOR_VERSION) {
    return failed(
      `kubelet ${kubeletVersion} does not pass CDI devices on`,
      `upgrade to Kubernetes 1.${CDI_MINOR_VERSION} or later`,
    );
  }
  return ok(`${name}, with kubelet ${kubeletVersion}`);
}

export function checkPodStatus(node: NodeStatus | 'missing' | 'forbidden'): Outcome {
  if (typeof node === 'string') return skipped("kubelet's release is not known");
  const { kubeletVersion } = node.nodeInfo;
  if (!UNORDERED_IDS_MINOR_VERSIONS.includes(minorOf(kubeletVersion)))
    return ok(`kubelet ${kubeletVersion} does not write a GPU pod's status again for its device IDs`);
  return warning(
    `unless ResourceHealthStatus is off, kubelet ${kubeletVersion} lists each unit of a GPU pod in its status, and may write that again at each sync`,
    "turn kubelet's feature gate ResourceHealthStatus off, or leave gpu-memory off pods with whole GPUs",
  );
}

function minorOf(version: string): number {
  return Number(/^v1\.(\d+)/.exec(version)?.[1]);
}
