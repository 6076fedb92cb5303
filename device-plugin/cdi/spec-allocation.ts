import { type CdiSpec, gpusOfSpec } from './spec.js';
import { type PlacedContainer, type PlacedPod, placedPod } from '../allocations/placements-format.js';

/** A variable, since runtimes refuse a spec with a field that they do not know, and 0.5.0 has no annotations. */
const HOLDER = 'RATION_GPU_HOLDER';

/** Names a spec's container in it. Nothing else does once the pod is deleted and the state file is lost. */
export function holderVariable(pod: PlacedPod, { name, role }: PlacedContainer): string {
  return `${HOLDER}=${[pod.namespace, pod.name, pod.uid, name, role].join('/')}`;
}

/** The pods that these specs are for, as far as the specs tell. */
export function holdersOfSpecs(specs: readonly CdiSpec[]): PlacedPod[] {
  const pods = new Map<string, PlacedPod>();
  // Tokens sort in the order of their issue, which is that in which a pod's containers start.
  for (const spec of specs.toSorted((a, b) => (a.devices[0].name < b.devices[0].name ? -1 : 1))) {
    const pod = holderOf(spec);
    if (!pod) continue;
    const earlier = pods.get(pod.uid)?.containers ?? [];
    pods.set(pod.uid, { ...pod, containers: [...earlier, ...pod.containers] });
  }
  return [...pods.values()];
}

function holderOf(spec: CdiSpec): PlacedPod | undefined {
  const [{ name: token, containerEdits }] = spec.devices;
  const valueOf = (variable: string): string | undefined =>
    containerEdits.env.find((entry) => entry.startsWith(`${variable}=`))?.slice(variable.length + 1);
  const [namespace, name, uid, container, role] = valueOf(HOLDER)?.split('/') ?? [];
  // A spec has only the sums. Several GPUs are whole ones, which their core alone keeps booked.
  const gpus = gpusOfSpec(spec).map((uuid, _, { length }) => ({
    uuid,
    core: Number(valueOf('RATION_GPU_CORE')) / length,
    memoryBytes: Math.floor(Number(valueOf('RATION_GPU_MEMORY_BYTES')) / length),
  }));
  return placedPod.safeParse({ uid, namespace, name, containers: [{ name: container, role, token, gpus }] })
    .data;
}
