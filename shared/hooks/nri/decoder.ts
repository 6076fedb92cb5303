// Turns NRI's requests into the hooks' types. What a tenant can make large is decoded only for a controller that reads it.
import * as z from 'zod';
import type { LinuxResources, RuntimePod } from '../../cri/index.js';
import { SandboxDecoder } from '../../cri/sandbox.js';
import type { ContainerSpec, HookContainer } from '../lifecycle/controller.js';
import type { NriApi } from './connection.js';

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

const pod = z.object({ id: z.string(), uid: z.string(), name: z.string(), namespace: z.string() });

const container = z.object({
  id: z.string(),
  podId: z.string(),
  name: z.string(),
  state: z.number(),
  pid: z.number(),
  linux: z.object({ resources: resources.nullable(), cgroupsPath: z.string() }).nullable(),
});
type NriContainer = z.infer<typeof container>;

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
export const numberedEvent = z.object({ event: z.number() });
const encoded = z.instanceof(Buffer);
const synchronizeRequest = z.object({ pods: z.array(encoded), containers: z.array(encoded), more: z.boolean() });
const containerEvent = z.object({ pod: encoded, container: encoded });

const STATES = new Map<number, HookContainer['state']>([
  [1, 'created'],
  [2, 'running'],
  [3, 'running'],
]);

/** One call of a synchronization. */
export interface Chunk {
  pods: [sandboxId: string, pod: RuntimePod][];
  containers: NriContainer[];
  more: boolean;
}

export class RequestDecoder {
  readonly #messages: NriApi['messages'];
  readonly #sandboxes = new SandboxDecoder();
  readonly #sandboxIds = new WeakMap<RuntimePod, string>();

  constructor({ messages }: NriApi) {
    this.#messages = messages;
  }

  /** Every event repeats its pod. The containers of a sandbox share one copy, which is taken from those `known`. */
  containerOf(event: unknown, state: HookContainer['state'], known: Iterable<HookContainer>): HookContainer {
    const parts = containerEvent.parse(event);
    const found = this.#containerOf(parts.container);
    const sibling = [...known].find((each) => this.#sandboxIds.get(each.pod) === found.podId);
    return toContainer(found, sibling?.pod ?? this.#podOf(parts.pod)[1], state);
  }

  specOf(event: unknown): ContainerSpec {
    return spec.parse(this.#messages.spec.deserialize(containerEvent.parse(event).container));
  }

  chunkOf(request: unknown): Chunk {
    const { pods, containers, more } = synchronizeRequest.parse(request);
    return { pods: pods.map((bytes) => this.#podOf(bytes)), containers: containers.map((bytes) => this.#containerOf(bytes)), more };
  }

  #containerOf(bytes: Buffer): NriContainer {
    return container.parse(this.#messages.container.deserialize(bytes));
  }

  #podOf(bytes: Buffer): [string, RuntimePod] {
    const identity = pod.parse(this.#messages.pod.deserialize(bytes));
    const runtimePod = this.#sandboxes.podOf(identity, bytes);
    this.#sandboxIds.set(runtimePod, identity.id);
    return [identity.id, runtimePod];
  }
}

/** Those that have not stopped. A container's pod may come in another chunk. */
export function containersOfChunks(chunks: readonly Chunk[]): HookContainer[] {
  const pods = new Map(chunks.flatMap((chunk) => chunk.pods));
  return chunks
    .flatMap((chunk) => chunk.containers)
    .flatMap((each) => {
      const [its, state] = [pods.get(each.podId), STATES.get(each.state)];
      return its && state ? toContainer(each, its, state) : [];
    });
}

function toContainer(
  { id, name, pid, linux }: NriContainer,
  its: RuntimePod,
  state: HookContainer['state'],
): HookContainer {
  return {
    ...{ id, name, state, pod: its },
    ...(pid > 0 && { pid }),
    ...(linux?.cgroupsPath && { cgroupsPath: linux.cgroupsPath }),
    resources: linux?.resources ?? {},
  };
}
