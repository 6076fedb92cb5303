import { resolve } from 'node:path';
import * as z from 'zod';

export type ContainerState = 'created' | 'running' | 'exited' | 'unknown';

export interface Container {
  id: string;
  name: string;
  /** How often it has been restarted. */
  attempt: number;
  state: ContainerState;
  /** kubelet's UID for the pod: for a static pod, the hash of its manifest. Empty outside Kubernetes. */
  podUid: string;
  podName: string;
  podNamespace: string;
}

export interface ContainerDetails extends Container {
  /** The host pid of its first process. */
  pid?: number;
  /** As the runtime spells it: a path, or systemd's `slice:prefix:name`. cri-dockerd gives none. */
  cgroupsPath?: string;
}

export interface RuntimeMount {
  containerPath: string;
  /** As kubelet has named it. Empty for a mount of the runtime's own. */
  hostPath: string;
  /** As in the OCI spec, with its links resolved. */
  source: string | undefined;
}

export const POD_UID_LABEL = 'io.kubernetes.pod.uid';

const STATES: Record<string, ContainerState> = {
  CONTAINER_CREATED: 'created',
  CONTAINER_RUNNING: 'running',
  CONTAINER_EXITED: 'exited',
};

export const containerSchema = z
  .object({
    id: z.string(),
    metadata: z.object({ name: z.string(), attempt: z.number() }).nullable(),
    // A value that is newer than our .proto arrives as a number.
    state: z.coerce.string(),
    labels: z.record(z.string(), z.string()),
  })
  .transform(({ id, metadata, state, labels }): Container => ({
    id,
    name: metadata?.name ?? '',
    attempt: metadata?.attempt ?? 0,
    state: STATES[state] ?? 'unknown',
    podUid: labels[POD_UID_LABEL] ?? '',
    podName: labels['io.kubernetes.pod.name'] ?? '',
    podNamespace: labels['io.kubernetes.pod.namespace'] ?? '',
  }));

const infoSchema = z.object({
  pid: z.int().positive().optional().catch(undefined),
  runtimeSpec: z
    .object({ linux: z.object({ cgroupsPath: z.string().min(1) }) })
    .optional()
    .catch(undefined),
});

/**
 * Takes two fields from the verbose status and drops the rest, which holds the container's secrets.
 * Parse errors are dropped too, because they quote their input.
 */
export function readVerboseInfo(json: string | undefined): Pick<ContainerDetails, 'pid' | 'cgroupsPath'> {
  try {
    const { pid, runtimeSpec } = infoSchema.parse(JSON.parse(json ?? '{}'));
    return { ...(pid && { pid }), ...(runtimeSpec && { cgroupsPath: runtimeSpec.linux.cgroupsPath }) };
  } catch {
    return {};
  }
}

const specMounts = z.object({
  runtimeSpec: z.object({
    mounts: z.array(z.object({ destination: z.string(), source: z.string().optional() })),
  }),
});

/** Joins the mounts that kubelet asked for with those in the verbose status. Parse errors are dropped here too. */
export function readContainerMounts(
  asked: readonly { containerPath: string; hostPath: string }[],
  json: string | undefined,
): RuntimeMount[] {
  let sources = new Map<string, string | undefined>();
  try {
    const { mounts } = specMounts.parse(JSON.parse(json ?? '{}')).runtimeSpec;
    sources = new Map(mounts.map(({ destination, source }) => [resolve('/', destination), source]));
  } catch {
    // kubelet's are still known.
  }
  const hostPaths = new Map(
    asked.map(({ containerPath, hostPath }) => [resolve('/', containerPath), hostPath]),
  );
  return [...new Set([...hostPaths.keys(), ...sources.keys()])].map((path) => ({
    containerPath: path,
    hostPath: hostPaths.get(path) ?? '',
    source: sources.get(path),
  }));
}
