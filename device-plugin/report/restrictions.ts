import { CORE_PER_GPU } from '../../shared/gpu/resources.js';
import { admits, describeRestriction, type Restriction } from '../../shared/gpu/restriction.js';
import type { KubeEvent } from '../../shared/kube/index.js';
import type { ManagedGpu } from '../devices/gpu-health.js';
import type { Share } from '../allocations/condition-events.js';
import type { ShareBook } from '../allocations/status-cache.js';

/**
 * Gives a function that records an Event on the node when a GPU's restriction has changed, and one on each pod
 * whose new processes that GPU may now refuse.
 */
export function restrictionReporter(
  shares: Pick<ShareBook, 'all' | 'tell'>,
  tellNode: (event: KubeEvent) => void,
): (gpus: readonly ManagedGpu[]) => void {
  const reported = new Map<string, Restriction | undefined>();
  return (gpus) => {
    for (const gpu of gpus.filter(({ uuid, restriction }) => restriction !== reported.get(uuid))) {
      const { index, uuid, restriction } = gpu;
      reported.set(uuid, restriction);
      const name = `GPU ${index} (${uuid})`;
      if (restriction === undefined) {
        tellNode({ type: 'Normal', reason: 'GpuUnrestricted', message: `${name} takes shares again` });
        continue;
      }
      const message = describeRestriction(name, restriction);
      tellNode({ type: 'Warning', reason: 'GpuRestricted', message });
      if (restriction === 'MemoryUnknown') continue;
      for (const { uid } of shares.all.filter((share) => isAffected(share, gpu))) {
        shares.tell(uid, {
          type: 'Warning',
          reason: 'GpuRestricted',
          message: `the pod keeps its GPU, but a new process may get no CUDA context: ${message}`,
        });
      }
    }
  };
}

function isAffected({ containers }: Share, gpu: ManagedGpu): boolean {
  return containers
    .flatMap(({ gpus }) => gpus)
    .some(({ uuid, core }) => uuid === gpu.uuid && !admits(gpu, core < CORE_PER_GPU ? 'share' : 'whole'));
}
