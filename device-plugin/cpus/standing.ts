import { CpuSet } from '../../shared/cgroup/cpuset.js';
import type { Claim } from './claim.js';
import type { Stray } from './confiner.js';
import { isAdopted, WHOLE_POD } from './cpu-state.js';
import type { Pin } from './cpu-view.js';
import type { CpuRefusal } from './refusal.js';
import { CPUS, type Wish } from './wish.js';

/** Where a pod that has CPU annotations or pins stands. */
export type Standing = CpuRefusal | { readonly reason: 'Pinned'; readonly message: string };

export interface PodFacts {
  readonly namespace: string;
  /** Undefined while the API server does not show the pod. */
  readonly wish: Wish | undefined;
  readonly asksForGpu: boolean;
  readonly pins: readonly Pin[];
  readonly claim?: Claim | undefined;
  /** Why the policy does nothing for any pod. */
  readonly outOfService?: CpuRefusal | undefined;
  readonly refusal?: CpuRefusal | undefined;
  readonly strays?: readonly Stray[];
  /** Why the node's containers are not known, and so neither are the strays. */
  readonly blindness?: string | undefined;
}

/** Undefined for a pod that neither asks for CPUs nor has any. */
export function standingOf(facts: PodFacts): Standing | undefined {
  const { wish, pins, claim, outOfService, refusal } = facts;
  const ignored = wish?.ignored.join('; ');
  const isPinned = pins.length > 0;
  if (!isPinned && wish?.count === 0 && !ignored) return undefined;
  if (outOfService) return outOfService;
  if (refusal) return refusal;
  if (isPinned) {
    const message = describePins(pins, claim);
    const astray = whyAstray(pins, facts);
    if (astray) return astray;
    return ignored
      ? { reason: 'InvalidAnnotation', message: `${ignored}; ${message}` }
      : { reason: 'Pinned', message };
  }
  const shared = 'it runs on the shared CPUs';
  if (!wish?.count) return { reason: 'InvalidAnnotation', message: `${ignored ?? ''}; ${shared}` };
  if (!facts.asksForGpu)
    return {
      reason: 'NoGpu',
      message: `${CPUS} is for containers with a GPU, and the pod has none; ${shared}`,
    };
  if (!claim) return { reason: 'WaitingForGpu', message: 'its CPUs are chosen once it has its GPUs' };
  if (claim.containers.some(({ due }) => due > 0))
    return { reason: 'Applying', message: 'its CPUs are being chosen' };
  const message = `a container gets at most its CPU request, and none with a GPU requests a whole CPU; ${shared}`;
  return { reason: 'NoCpuRequest', message };
}

/** The containers that keep a pod's pins from holding: its own that are elsewhere, and others that are on them. */
export function straysAround(pins: readonly Pin[], strays: readonly Stray[]): Stray[] {
  const pinned = CpuSet.union(pins.map(({ cpus }) => cpus));
  return strays.filter(({ container, cpus, problem }) => {
    const names = [container.name, WHOLE_POD];
    if (pins.some((pin) => pin.podUid === container.pod.uid && names.includes(pin.container))) return true;
    // One whose cpuset can never be read, as in a virtual machine, must not hold up every pinned pod.
    return cpus?.overlaps(pinned) ?? problem === undefined;
  });
}

function whyAstray(
  pins: readonly Pin[],
  { namespace, strays = [], blindness }: PodFacts,
): CpuRefusal | undefined {
  if (blindness) return { reason: 'Applying', message: `the node's containers are not known: ${blindness}` };
  const around = straysAround(pins, strays);
  const stuck = around.find(({ problem }) => problem !== undefined);
  if (stuck) return { reason: 'NotApplied', message: describeStray(stuck, namespace) };
  return around.length > 0 ? { reason: 'Applying', message: 'containers are being moved' } : undefined;
}

/** This goes into an Event in `namespace`. The runtime's words for the problem may name the container too. */
function describeStray({ container: { name, pod }, problem = '' }: Stray, namespace: string): string {
  if (pod.namespace !== namespace)
    return "a container of another namespace is still on this pod's CPUs; `ration status` on the node says which, and why";
  return `container "${name}" of ${pod.namespace}/${pod.name} is not on its CPUs: ${problem}`;
}

function describePins(pins: readonly Pin[], claim: Claim | undefined): string {
  const pinned = pins.map((pin) => {
    const { container, cpus, numaNodes, numaExclusive } = pin;
    const has = `container "${container}" has CPU${cpus.size === 1 ? '' : 's'} ${String(cpus)}`;
    if (isAdopted(pin)) return `${has}, adopted from kubelet`;
    return `${has} on NUMA node ${String(numaNodes)}${numaExclusive ? ', which no other pinned pod shares' : ''}`;
  });
  const capped = (claim?.containers ?? [])
    .filter(({ due }) => due < (claim?.count ?? 0))
    .map(({ name, due }) => `the CPU request of "${name}" allows ${due}, not ${claim?.count ?? 0}`);
  return [...pinned, ...capped].join('; ');
}
