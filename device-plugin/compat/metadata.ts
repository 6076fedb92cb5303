import { GPU_MANAGER_KEYS } from '../../shared/annotation-keys.js';
import type { NamedGpu } from '../../shared/gpu/placement-annotations.js';
import type { Pod } from '../../shared/kube/index.js';
import { allocationOf, type PodAllocations } from '../model/allocation.js';

const MODEL_LABEL = 'gaia.tencent.com/gpu-model';

/**
 * The annotations that a placed pod lacks, or undefined if it has them all. gpu-manager's scheduler extender
 * counts each GPU's use from them, so a pod that it did not place needs them too.
 */
export function missingAnnotations(
  pod: Pod,
  placed: PodAllocations,
  gpus: readonly NamedGpu[],
): Record<string, string> | undefined {
  if (placed.allocations.length === 0) return undefined;
  const wanted: Record<string, string> = { [GPU_MANAGER_KEYS.assigned]: 'true' };
  for (const [index, { name }] of pod.spec.containers.entries()) {
    const grants = allocationOf(placed, name)?.grants ?? [];
    const minors = gpus
      .filter(({ uuid }) => grants.some((grant) => grant.uuid === uuid))
      .map(({ minor }) => minor);
    if (minors.length > 0) wanted[`${GPU_MANAGER_KEYS.gpuIndexPrefix}${index}`] = minors.join(',');
  }
  const present = Object.entries(wanted).every(([key, value]) => pod.metadata.annotations[key] === value);
  return present ? undefined : wanted;
}

/** As in gpu-manager, the model's label takes the second word of the first GPU's name, whatever value it was given. */
export function nodeLabels(
  given: Readonly<Record<string, string>>,
  gpus: readonly NamedGpu[],
): Record<string, string> {
  const { [MODEL_LABEL]: asked, ...labels } = given;
  const model = /^\S+\s+([a-z\d](?:[\w.-]{0,61}[a-z\d])?)/i.exec(gpus[0]?.model ?? '')?.[1];
  return asked !== undefined && model ? { ...labels, [MODEL_LABEL]: model } : labels;
}
