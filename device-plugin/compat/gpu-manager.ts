import type { KubeClient } from '../../shared/kube/index.js';
import { HttpEndpoint } from '../../shared/service/http-endpoint.js';
import {
  type ListenAddress,
  messageOf,
  RationError,
  type Route,
  type Service,
} from '../../shared/service/index.js';
import type { GpuHealth } from '../devices/gpu-health.js';
import type { GpuAgentStatus } from '../model/status.js';
import type { PodDirectory } from '../allocations/pod-cache.js';
import type { ShareBook } from '../allocations/status-cache.js';
import { missingAnnotations, nodeLabels } from './metadata.js';
import { MetadataWriter } from './metadata-writer.js';
import { renderMetrics } from './metrics.js';
import { podUse, type PodUse, usageJson } from './usage.js';

/** These go into the reply to Allocate and not into the CDI spec, so that a pod's own variables win. */
export const GPU_MANAGER_ENV = { LD_LIBRARY_PATH: '/usr/local/nvidia/lib64' };

export interface GpuManagerOptions {
  /** Where `/metric` and `/usage` are served. */
  query: ListenAddress;
  /** Default true. */
  shareMode?: boolean;
  nodeLabels?: Readonly<Record<string, string>>;
}

export interface GpuManagerParts {
  nodeName: string;
  client: KubeClient;
  pods: PodDirectory;
  shares: ShareBook;
  health: GpuHealth;
  status: () => Promise<GpuAgentStatus>;
}

/** Shows the world what gpu-manager would: its endpoints, its annotations on pods and its labels on the node. */
export async function actAsGpuManager(
  service: Service,
  options: GpuManagerOptions,
  parts: GpuManagerParts,
): Promise<void> {
  const endpoint = await HttpEndpoint.listen(options.query, routes(service, parts)).catch(
    (cause: unknown) => {
      const message = `${messageOf(cause)}; stop gpu-manager on this node, or set --query-port`;
      throw new RationError('unavailable', message, { cause });
    },
  );
  service.onStop(() => endpoint.close());
  service.log.info({ port: endpoint.port }, "serving gpu-manager's /metric and /usage");

  const writer = new MetadataWriter(parts.client, service.log);
  service.onStop(() => writer.stop());
  parts.shares.onUpdate(() => writer.want(wantedMetadata(options, parts)));
}

function routes(service: Service, { nodeName, pods, status }: GpuManagerParts): Map<string, Route> {
  async function read(): Promise<{ uid: string; name: string; use: PodUse }[]> {
    const now = await status();
    return [...pods.cached()].flatMap(([uid, pod]) => {
      const use = podUse(uid, pod, now);
      return use ? { uid, name: pod.metadata.name, use } : [];
    });
  }
  const metric: Route = async () =>
    renderMetrics(
      nodeName,
      (await read()).map(({ name, use }) => ({ name, ...use })),
    );
  const usage: Route = async () => ({
    contentType: 'application/json',
    body: usageJson(new Map((await read()).map(({ uid, use }) => [uid, use]))),
  });
  return new Map([
    ['/metric', service.guarded(metric)],
    ['/usage', service.guarded(usage)],
  ]);
}

function wantedMetadata(
  options: GpuManagerOptions,
  { nodeName, pods, shares, health: { gpus = [] } }: GpuManagerParts,
): Map<string, object> {
  const wanted = new Map<string, object>();
  const labels = nodeLabels(options.nodeLabels ?? {}, gpus);
  if (Object.keys(labels).length > 0) wanted.set(`/api/v1/nodes/${nodeName}`, { labels });
  for (const [kubeletUid, pod] of pods.cached()) {
    const share = shares.get(kubeletUid);
    const annotations = share && missingAnnotations(pod, share, gpus);
    // With the UID, the patch cannot land on a later pod of the same name.
    const { uid, namespace, name } = pod.metadata;
    if (annotations) wanted.set(`/api/v1/namespaces/${namespace}/pods/${name}`, { uid, annotations });
  }
  return wanted;
}
