import type { Pod } from '../../shared/kube/index.js';
import { NO_DRIVER_FAULT } from '../devices/devices.js';
import { isOwn } from '../devices/gpu-health.js';
import { ownerOf } from '../model/allocation.js';
import type { Completion } from '../model/completion.js';
import type { Device } from '../model/device.js';
import type { PodStatus } from '../model/pod-status.js';

const WITHOUT_GPU = ['GpuUnhealthy', 'GpuMissing', 'NoDriver'];

/** Whether a pod has no GPU yet, or needs one that it has lost. The monitor may evict it for that. */
export function isWaiting(
  { allocations, condition }: PodStatus,
  pod: (Pod & Completion) | undefined,
  gpus: readonly Pick<Device, 'uuid' | 'fault'>[],
): boolean {
  if (allocations.length === 0) return true;
  if (!WITHOUT_GPU.includes(condition.reason)) return false;
  const statuses = pod ? [...pod.status.initContainerStatuses, ...pod.status.containerStatuses] : [];
  return allocations.some((allocation) => {
    const { container } = ownerOf(allocation);
    if (pod?.completed.includes(container)) return false;
    const isRunning = statuses.some(({ name, state }) => name === container && state.running);
    return allocation.grants.some(({ uuid }) => {
      const gpu = gpus.find((each) => each.uuid === uuid);
      if (gpu && gpu.fault === undefined) return false;
      // Where only the agent is cut off from the GPUs, a container that runs may be running well.
      return !isRunning || !gpu || (isOwn(gpu.fault) && gpu.fault !== NO_DRIVER_FAULT);
    });
  });
}
