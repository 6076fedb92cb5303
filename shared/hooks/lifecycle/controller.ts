import type { LinuxResources, RuntimePod } from '../../cri/index.js';
import type { ContainerChange, ContainerMount } from './change.js';

export interface HookContainer {
  id: string;
  name: string;
  state: 'created' | 'running' | 'stopped';
  pod: RuntimePod;
  /** Only NRI reports the remaining fields. The host pid of its first process is known from pre-start on. */
  pid?: number;
  cgroupsPath?: string;
  /** As the runtime last reported them. */
  resources?: LinuxResources;
}

/** What a container is about to be made from. It may hold secrets, so never log it. */
export interface ContainerSpec {
  /** The command, then its arguments. */
  args: string[];
  /** As `NAME=value`. */
  env: string[];
  annotations: Record<string, string>;
  mounts: ContainerMount[];
}

/** Where one controller records what it wants changed. */
export interface Changes {
  /**
   * Any change may be made to a container during its own pre-create; at other times, only to `resources`.
   * Throws `unsupported` for what the runtime cannot do, `invalid` for a bad value, and `ambiguous` if another
   * controller has a different value pending. Nothing is recorded then.
   */
  record(containerId: string, change: ContainerChange): void;
}

export interface HookContext {
  changes: Changes;
  /** Aborts when the time for this event is up. A hook that then returns at once is still in time. */
  signal: AbortSignal;
}

export type Hook = (container: HookContainer, context: HookContext) => void | Promise<void>;

/**
 * Supplies the hooks that it wants. The whole node waits while one runs, so answer from memory and local files.
 * Never wait on the API server, and record an update rather than send one: the runtime holds a lock.
 */
export interface HookController {
  name: string;
  /** Throwing fails the creation, which kubelet retries. The container has no cgroup yet. */
  preCreate?: (
    container: HookContainer,
    context: HookContext & { spec: ContainerSpec },
  ) => void | Promise<void>;
  /** Its cgroup exists, and its command has not run. Throwing fails the start, except on CRI-O. */
  preStart?: Hook;
  postStart?: Hook;
  postUpdate?: Hook;
  postStop?: Hook;
  /** Gets all containers that have not stopped: at the start, and whenever events may have been missed. */
  synchronize?: (containers: HookContainer[], context: HookContext) => void | Promise<void>;
  /** What its users lose while NRI is off, for the status. */
  lostWithoutNri?: string;
}
