// Turns NRI's messages into the hooks' types, and back.
import * as z from 'zod';
import type { LinuxResources } from '../../cri/index.js';
import type { ContainerChange } from '../lifecycle/change.js';
import type { ContainerSpec, HookContainer } from '../lifecycle/controller.js';
import type { Update } from '../lifecycle/outbox.js';

const strings = z.record(z.string(), z.string());
const wrapped = z
  .object({ value: z.coerce.number() })
  .nullable()
  .transform((number) => number?.value);

const resources = z
  .object({
    memory: z.object({ limit: wrapped, swap: wrapped }).nullable(),
    cpu: z
      .object({ shares: wrapped, quota: wrapped, period: wrapped, cpus: z.string(), mems: z.string() })
      .nullable(),
    unified: strings,
  })
  .transform(({ memory, cpu, unified }): LinuxResources => ({
    ...(cpu?.shares && { cpuShares: cpu.shares }),
    ...(cpu?.quota && { cpuQuota: cpu.quota }),
    ...(cpu?.period && { cpuPeriod: cpu.period }),
    ...(cpu?.cpus && { cpusetCpus: cpu.cpus }),
    ...(cpu?.mems && { cpusetMems: cpu.mems }),
    ...(memory?.limit && { memoryLimitInBytes: memory.limit }),
    ...(memory?.swap && { memorySwapLimitInBytes: memory.swap }),
    ...(Object.keys(unified).length > 0 && { unified }),
  }));

const pod = z.object({
  id: z.string(),
  uid: z.string(),
  name: z.string(),
  namespace: z.string(),
  labels: strings,
  annotations: strings,
});

const container = z.object({
  id: z.string(),
  podId: z.string(),
  name: z.string(),
  state: z.number(),
  pid: z.number(),
  linux: z.object({ resources: resources.nullable(), cgroupsPath: z.string() }).nullable(),
});

const spec: z.ZodType<ContainerSpec> = z.object({
  args: z.array(z.string()),
  env: z.array(z.string()),
  annotations: strings,
  mounts: z.array(
    z.object({ destination: z.string(), source: z.string(), type: z.string(), options: z.array(z.string()) }),
  ),
});

export const configureRequest = z.object({
  runtimeName: z.string(),
  runtimeVersion: z.string(),
  requestTimeoutMs: z.coerce.number(),
  nriVersion: z.string(),
});
export const synchronizeRequest = z.object({
  pods: z.array(pod),
  containers: z.array(container),
  more: z.boolean(),
});
export type Chunk = z.infer<typeof synchronizeRequest>;
export const numberedEvent = z.object({ event: z.number() });
const containerEvent = z.object({ pod, container });
const createEvent = z.object({ container: spec });

const STATES = new Map<number, HookContainer['state']>([
  [1, 'created'],
  [2, 'running'],
  [3, 'running'],
]);

export function containerOfEvent(event: unknown, state: HookContainer['state']): HookContainer {
  const parsed = containerEvent.parse(event);
  return toContainer(parsed.container, parsed.pod, state);
}

export function specOfEvent(event: unknown): ContainerSpec {
  return createEvent.parse(event).container;
}

/** Those that have not stopped. A container's pod may come in another chunk. */
export function containersOfChunks(chunks: readonly Chunk[]): HookContainer[] {
  const pods = new Map(chunks.flatMap((chunk) => chunk.pods).map((each) => [each.id, each]));
  return chunks
    .flatMap((chunk) => chunk.containers)
    .flatMap((each) => {
      const [its, state] = [pods.get(each.podId), STATES.get(each.state)];
      return its && state ? toContainer(each, its, state) : [];
    });
}

function toContainer(
  { id, name, pid, linux }: z.infer<typeof container>,
  { uid, name: podName, namespace, labels, annotations }: z.infer<typeof pod>,
  state: HookContainer['state'],
): HookContainer {
  return {
    ...{ id, name, state, pod: { uid, name: podName, namespace, labels, annotations } },
    ...(pid > 0 && { pid }),
    ...(linux?.cgroupsPath && { cgroupsPath: linux.cgroupsPath }),
    resources: linux?.resources ?? {},
  };
}

export function toAdjustment(change: ContainerChange): object {
  const { args, annotations, env = {}, mounts = [], devices = [] } = change;
  return {
    args,
    annotations,
    env: Object.entries(env).map(([key, value]) => ({ key, value })),
    mounts: mounts.map(({ type = 'bind', options = ['rbind', 'rprivate'], ...paths }) => ({
      ...paths,
      type,
      options,
    })),
    linux: {
      devices: devices.map((device) => ({ ...device, fileMode: wrap(device.fileMode) })),
      resources: change.resources && toResources(change.resources),
    },
  };
}

/** Another container's end must not fail the event that carries its update. */
export function toUpdate({ id, resources: values }: Update): object {
  return { containerId: id, linux: { resources: toResources(values) }, ignoreFailure: true };
}

function toResources(values: LinuxResources): object {
  return {
    memory: { limit: wrap(values.memoryLimitInBytes), swap: wrap(values.memorySwapLimitInBytes) },
    cpu: {
      shares: wrap(values.cpuShares),
      quota: wrap(values.cpuQuota),
      period: wrap(values.cpuPeriod),
      cpus: values.cpusetCpus,
      mems: values.cpusetMems,
    },
    unified: values.unified,
  };
}

function wrap(value: number | undefined): object | undefined {
  return value === undefined ? undefined : { value };
}
