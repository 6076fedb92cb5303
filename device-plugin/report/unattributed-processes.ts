import type { KubeEvent } from '../../shared/kube/index.js';
import { isConsumer } from '../model/allocation.js';
import type { PodStatuses } from '../model/pod-status.js';
import type { OwnedProcess } from '../usage/usage.js';

/**
 * Gives a listener for the meter's `processes` that records one Event on the node for each user of a GPU with no
 * allocation of it.
 * A node's Events lie in the namespace `default`, whose tenants can read them, so they name no pod.
 */
export function unattributedProcessReporter(
  statuses: Pick<PodStatuses, 'all'>,
  recordNodeEvent: (event: KubeEvent) => void,
): (uuid: string, processes: readonly OwnedProcess[]) => void {
  const reported = new Map<string, ReadonlySet<number | string>>();
  return (uuid, processes) => {
    if (processes.length === 0) return void reported.delete(uuid);
    const allocations = statuses.all
      .flatMap((pod) => pod.allocations)
      .filter(({ grants }) => grants.some((grant) => grant.uuid === uuid));
    const present = new Set<number | string>();
    for (const { pid, memoryBytes, container } of processes) {
      if (allocations.some((allocation) => isConsumer(allocation, container))) continue;
      // A container may have any number of processes, and counts once.
      const key = container?.id ?? pid;
      const isNew = !present.has(key) && !reported.get(uuid)?.has(key);
      present.add(key);
      if (!isNew) continue;
      const where = container ? `in the pod with UID ${container.podUid}` : 'which is in no pod';
      const message = `process ${pid}, ${where}, holds ${Math.round(memoryBytes / 2 ** 20)} MiB of ${uuid} without a share; new pods get that much less, and the pods on it may run out of memory`;
      recordNodeEvent({ type: 'Warning', reason: 'GpuUsedWithoutShare', message });
    }
    reported.set(uuid, present);
  };
}
