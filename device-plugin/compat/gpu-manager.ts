import type { KubeClient } from '../../shared/kube/index.js';
import { HttpEndpoint } from '../../shared/service/http-endpoint.js';
import {
  type ListenAddress,
  messageOf,
  RationError,
  type Route,
  type Service,
} from '../../shared/service/index.js';
import type { Devices } from '../devices/devices.js';
import type { GpuAgentStatus } from '../model/status.js';
import type { PodCache } from '../allocations/pod-cache.js';
import type { StatusCache } from '../allocations/status-cache.js';
import { missingAnnotations, nodeLabels } from './metadata.js';
import { MetadataWriter } from './metadata-writer.js';
import { renderMetrics } from './metrics.js';
import { podUse, type PodUse, usageJson } from './usage.js';

export interface GpuManagerOptions {
  /** Where `/metric` and `/usage` are served. */
  query: ListenAddress;
  /** Default true. */
  shareMode?: boolean;
  nodeLabels?: Readonly<Record<string, string>>;
}

export interface GpuManagerDependencies {
  nodeName: string;
  client: KubeClient;
  pods: PodCache;
  statuses: StatusCache;
  devices: Devices;
  status: () => Promise<GpuAgentStatus>;
}

/** Provides what gpu-manager would: its endpoints, its annotations on pods and its labels on the node. */
export async function actAsGpuManager(
  service: Service,
  options: GpuManagerOptions,
  dependencies: GpuManagerDependencies,
): Promise<void> {
  const endpoint = await HttpEndpoint.listen(options.query, routes(service, dependencies)).catch(
    (cause: unknown) => {
      const message = `${messageOf(cause)}; stop gpu-manager on this node, or set --query-port`;
      throw new RationError('unavailable', message, { cause });
    },
  );
  service.onStop(() => endpoint.close());
  service.log.info({ port: endpoint.port }, "serving gpu-manager's /metric and /usage");

  const writer = new MetadataWriter(dependencies.client, service.log);
  service.onStop(() => writer.stop());
  dependencies.statuses.on('update', () => writer.want(wantedMetadata(options, dependencies)));
}

function routes(service: Service, { nodeName, pods, status }: GpuManagerDependencies): Map<string, Route> {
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
  { nodeName, pods, statuses, devices }: GpuManagerDependencies,
): Map<string, object> {
  const { gpus = [] } = devices.snapshot;
  const wanted = new Map<string, object>();
  const labels = nodeLabels(
    options.nodeLabels ?? {},
    gpus.filter(({ absence, restriction }) => absence !== 'gone' && restriction !== 'LeftOut'),
  );
  if (Object.keys(labels).length > 0) wanted.set(`/api/v1/nodes/${nodeName}`, { labels });
  for (const [kubeletUid, pod] of pods.cached()) {
    const placed = statuses.get(kubeletUid);
    const annotations = placed && missingAnnotations(pod, placed, gpus);
    // With the UID, the patch cannot land on a later pod of the same name.
    const { uid, namespace, name } = pod.metadata;
    if (annotations) wanted.set(`/api/v1/namespaces/${namespace}/pods/${name}`, { uid, annotations });
  }
  return wanted;
}
