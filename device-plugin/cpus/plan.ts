import type { CpuCondition } from './condition.js';
import type { CpuRequest } from './cpu-request.js';
import { type CpuState, isAdopted, type Pin } from './cpu-state.js';
import { pinPod, type CpuPool } from './pin-pod.js';
import { takeCpus } from './take.js';

interface CpuObservation extends CpuPool {
  /** In the order in which their pods got their GPUs. A pod that the API server has not shown has none. */
  readonly requests: readonly CpuRequest[];
  /** The pods that are known to have ended and to have no container left. */
  readonly gone: ReadonlySet<string>;
}

export interface CpuPlan {
  readonly state: CpuState;
  /** By pod UID, why a request is not met. */
  readonly unmet: ReadonlyMap<string, CpuCondition>;
  /** The pins that lost CPUs which went offline or became reserved. */
  readonly revoked: readonly { readonly podUid: string; readonly message: string }[];
}

/** Frees the CPUs of pods that are gone or request fewer, then pins the pods that lack some. Those that lost CPUs go first. */
export function planCpus(observed: CpuObservation, saved: CpuState): CpuPlan {
  const { machine, requests, gone } = observed;
  // Even if every reserved CPU has gone offline, the default set must not run empty.
  const reserved = observed.reserved.overlaps(machine.cpus) ? observed.reserved : machine.cpus.first(1);
  const pool = { machine, reserved };
  const pinnable = machine.cpus.without(reserved);

  const live = saved.pins.filter(({ podUid }) => !gone.has(podUid));
  const revoked = live
    .filter(({ cpus }) => !pinnable.contains(cpus))
    .map(({ podUid, container, cpus }) => ({
      podUid,
      message: `container "${container}" has lost CPU ${String(cpus.without(pinnable))}, which is now reserved, offline or not for pods`,
    }));
  const kept = live
    .map((pin) => trimmed({ ...pin, cpus: pin.cpus.within(pinnable) }, observed))
    .filter(({ cpus }) => !cpus.isEmpty);
  let state = saved.withPins(kept).withDefault(machine.cpus);

  const unmet = new Map<string, CpuCondition>();
  const lostCpus = ({ uid }: CpuRequest): number => Number(revoked.some(({ podUid }) => podUid === uid));
  for (const request of requests.toSorted((a, b) => lostCpus(b) - lostCpus(a))) {
    const outcome = pinPod(pool, state, request);
    if ('reason' in outcome) unmet.set(request.uid, outcome);
    else state = outcome;
  }
  return { state, unmet, revoked };
}

/** What is left of a pin after its pod's annotations or its request were lowered. */
function trimmed(pin: Pin, { machine, requests }: CpuObservation): Pin {
  const request = requests.find(({ uid }) => uid === pin.podUid);
  if (!request || isAdopted(pin)) return pin;
  const cpuCount = request.containers.find(({ name }) => name === pin.container)?.cpuCount ?? 0;
  const cpus = pin.cpus.size > cpuCount ? takeCpus(machine, pin.cpus, cpuCount) : pin.cpus;
  return { ...pin, cpus, numaExclusive: pin.numaExclusive && request.numaExclusive };
}
