import type { Cgroups } from '../../shared/cgroup/index.js';
import type { CriClient } from '../../shared/cri/index.js';
import type { ResourceNames } from '../../shared/gpu/resources.js';
import type { EventRecorder } from '../../shared/kube/index.js';
import type { Devices } from '../devices/devices.js';
import type { NodeLayout } from '../../shared/node/layout.js';
import type { PodCache } from '../allocations/pod-cache.js';
import type { StatusCache } from '../allocations/status-cache.js';

/** What the CPU policy uses of the rest of the agent. */
export interface CpuDependencies {
  layout: Pick<NodeLayout, 'kubeletRoot'>;
  names: ResourceNames;
  pods: Pick<PodCache, 'cached' | 'problem' | 'on'>;
  statuses: Pick<StatusCache, 'all' | 'get' | 'on'>;
  devices: Pick<Devices, 'snapshot'>;
  cri: CriClient;
  cgroups: Cgroups;
  events: Pick<EventRecorder, 'record'>;
  /** Takes the outcome of each try to save the CPU state: why it failed, or `undefined`. */
  onWrite: (problem: string | undefined) => void;
}
