import type { KubeEvent } from '../../shared/kube/index.js';
import type { ShareBook } from '../allocations/status-cache.js';
import type { OwnedProcess } from '../usage/usage.js';

/**
 * Gives a listener for `UtilizationMeter.onPeriod` that tells the node, once, of each user of a GPU with no share of it.
 * A node's Events lie in the namespace `default`, whose tenants can read them, so they name no pod.
 */
export function strangerReporter(
  shares: Pick<ShareBook, 'get'>,
  tellNode: (event: KubeEvent) => void,
): (uuid: string, processes: readonly OwnedProcess[]) => void {
  const told = new Map<string, ReadonlySet<number | string>>();
  return (uuid, processes) => {
    const present = new Set<number | string>();
    for (const { pid, memoryBytes, container } of processes) {
      const placed =
        container && shares.get(container.podUid)?.containers.find(({ name }) => name === container.name);
      if (placed?.gpus.some((grant) => grant.uuid === uuid)) continue;
      // A container may have any number of processes, and counts once.
      const key = container?.id ?? pid;
      const news = !present.has(key) && !told.get(uuid)?.has(key);
      present.add(key);
      if (!news) continue;
      const where = container ? `in the pod with UID ${container.podUid}` : 'which is in no pod';
      const message = `process ${pid}, ${where}, holds ${Math.round(memoryBytes / 2 ** 20)} MiB of ${uuid} without a share; new pods get that much less, and its tenants may run out of memory`;
      tellNode({ type: 'Warning', reason: 'GpuUsedWithoutShare', message });
    }
    told.set(uuid, present);
  };
}
