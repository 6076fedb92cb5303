import { gpuRequestsOf } from '../../shared/gpu/pod-requests.js';
import { GPU_MANAGER_PROFILE } from '../../shared/gpu/profile.js';
import { CORE_PER_GPU, MEMORY_UNIT_BYTES } from '../../shared/gpu/resources.js';
import type { GpuAgentStatus } from '../model/status.js';
import type { NodePod } from '../allocations/pod-cache.js';

// These are the messages of gpu-manager's display API. Memory is in MiB.

export interface DeviceUse {
  /** The PCI bus ID. */
  readonly id: string;
  readonly card_idx: string;
  /** Percent. Both are undefined while unknown. */
  readonly gpu: number | undefined;
  readonly mem: number | undefined;
  readonly pids: readonly number[];
  readonly device_mem: number;
}

export interface PodUse {
  /** By the name of each container that has been started. */
  readonly stat: Record<string, { readonly dev: DeviceUse[] }>;
  readonly project: string;
  readonly user: string | undefined;
  readonly cluster: string | undefined;
  /** What each container asked for. `gpu` counts GPUs, not percent. */
  readonly spec: Record<string, { readonly gpu: number; readonly mem: number }>;
}

/** A pod's use of GPUs as gpu-manager sees it, which is without init containers. Undefined if it has no share. */
export function podUse(uid: string, pod: NodePod, { gpus }: GpuAgentStatus): PodUse | undefined {
  const devicesOf = (container: string): DeviceUse[] =>
    gpus.flatMap((gpu) =>
      gpu.tenants
        .filter((entry) => entry.podUid === uid && entry.container === container)
        .map(({ utilizationPercent, memoryUsedBytes, pids }) => ({
          id: gpu.busId,
          card_idx: String(gpu.index),
          gpu: utilizationPercent ?? undefined,
          mem: memoryUsedBytes === null ? undefined : mib(memoryUsedBytes),
          pids,
          device_mem: mib(gpu.memoryBytes + gpu.reservedBytes),
        })),
    );
  if (!gpus.some(({ tenants }) => tenants.some(({ podUid }) => podUid === uid))) return undefined;

  const stat: PodUse['stat'] = {};
  const spec: PodUse['spec'] = {};
  const requests = gpuRequestsOf(pod.spec, GPU_MANAGER_PROFILE.resourceNames);
  for (const { name } of pod.spec.containers) {
    const { core = 0, memory = 0 } = requests.find(({ container }) => container === name) ?? {};
    const dev = devicesOf(name);
    const started = pod.status.containerStatuses.some((each) => each.name === name && each.containerID);
    if (dev.length > 0 && (started || dev.some(({ pids }) => pids.length > 0))) stat[name] = { dev };
    spec[name] = {
      gpu: core / CORE_PER_GPU,
      mem: mib(memory * MEMORY_UNIT_BYTES) || dev.reduce((sum, each) => sum + each.device_mem, 0),
    };
  }
  const { namespace, annotations } = pod.metadata;
  return { stat, project: namespace, user: pod.submitter, cluster: annotations.clusterName, spec };
}

/** The body of `/usage`. As in protobuf's JSON, a field that is zero or empty is left out. */
export function usageJson(pods: ReadonlyMap<string, PodUse>): string {
  const started = [...pods].filter(([, { stat }]) => Object.keys(stat).length > 0);
  const isDefault = (value: unknown): boolean =>
    value === 0 || value === '' || (Array.isArray(value) && value.length === 0);
  const usage = started.length > 0 ? Object.fromEntries(started) : undefined;
  return JSON.stringify({ usage }, (_, value: unknown) => (isDefault(value) ? undefined : value));
}

function mib(bytes: number): number {
  return Math.floor(bytes / 2 ** 20);
}
