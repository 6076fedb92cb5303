import { clusterNodeSchema } from '../../../monitor/cluster/cluster-node.ts';
import { clusterPodSchema } from '../../../monitor/cluster/cluster-pod.ts';
import { reportObjectSchema } from '../../../monitor/cluster/node-info.ts';

/** A NodeInfo, from objects as the API server holds them. */
export function nodeInfoOf({ node, report, pods = [] }) {
  const parsed = report && reportObjectSchema.parse({ ...report, metadata: { name: 'a', uid: 'r' } });
  return {
    name: 'a',
    node: node && clusterNodeSchema.parse({ ...node, metadata: { ...node.metadata, name: 'a', uid: 'n' } }),
    report: parsed?.report,
    reportError: parsed?.reportError,
    pods: new Map(pods.map((pod) => clusterPodSchema.parse(pod)).map((pod) => [pod.uid, pod])),
  };
}
