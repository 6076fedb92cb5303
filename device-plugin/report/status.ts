import { freeOf, gpuLoad, podLoad } from '../../shared/gpu/load.js';
import { REFUSAL_STATES } from '../../shared/gpu/condition.js';
import type { DriverLimiter } from '../enforcement/driver-limit/limiter.js';
import type { LoadedDriver } from '../devices/driver.js';
import type { Watchdog } from '../enforcement/watchdog.js';
import type { ManagedGpu } from '../devices/gpu-health.js';
import type { MemoryTracker } from '../usage/memory-tracker.js';
import { describeGrants, type Share } from '../allocations/condition-events.js';
import type { GpuAgentStatus, GpuStatus, TenantStatus } from '../model/status.js';
import type { OwnedProcess, Usage } from '../usage/usage.js';
import type { UtilizationMeter } from '../usage/utilization-meter.js';

export interface StatusSources {
  driver: LoadedDriver | undefined;
  gpus: readonly ManagedGpu[];
  resources: GpuAgentStatus['resources'];
  shares: readonly Share[];
  cpus: GpuAgentStatus['cpus'];
  usage: Usage;
  meter: Pick<UtilizationMeter, 'ofGpu' | 'ofContainer'>;
  memory: Pick<MemoryTracker, 'occupiedOf' | 'shortfallOf'>;
  watchdog: Pick<Watchdog, 'overuseOf'>;
  limiter?: Pick<DriverLimiter, 'unsupported' | 'conditionOf'> | undefined;
  /** Whether containers with a share get the stand-ins. */
  enforced: boolean;
}

/** Puts what was granted beside what is used. */
export function buildStatus(sources: StatusSources): GpuAgentStatus {
  const { driver, gpus, resources, shares, cpus, enforced, limiter } = sources;
  // A lost GPU that we know is shown as unhealthy instead.
  const leftOut = driver?.leftOut.filter(
    ({ index, uuid }) => uuid ?? !gpus.some((gpu) => gpu.index === index),
  );
  return {
    driver: driver ? { version: driver.driverVersion, root: driver.root } : null,
    enforced: { memory: enforced, compute: enforced },
    ...(limiter && { driverLimit: { unsupported: limiter.unsupported ?? null } }),
    resources,
    gpus: gpus.map((gpu) => gpuStatus(gpu, sources)),
    leftOut: leftOut?.map(({ index, uuid, reason }) => ({ index, ...(uuid && { uuid }), reason })) ?? [],
    shares: shares.map((share) => ({
      namespace: share.namespace,
      pod: share.name,
      podUid: share.uid,
      ...conditionOf(share, sources),
      ignored: [...share.ignored],
    })),
    cpus,
  };
}

function conditionOf(
  share: Share,
  { memory }: StatusSources,
): Pick<GpuAgentStatus['shares'][number], 'state' | 'reason' | 'message'> {
  if (share.refusal) return { state: REFUSAL_STATES[share.refusal.reason], ...share.refusal };
  const shortfall = memory.shortfallOf(share.uid);
  if (shortfall !== undefined) return { state: 'pending', reason: 'MemoryUnavailable', message: shortfall };
  return { state: 'applied', reason: 'Granted', message: describeGrants(share) };
}

function gpuStatus(gpu: ManagedGpu, { shares, meter, watchdog, ...sources }: StatusSources): GpuStatus {
  const found = sources.usage(gpu.uuid);
  const usage = 'error' in found ? undefined : found;
  const reading = 'error' in found ? found.reading : found;
  const processes = usage?.processes ?? [];
  const unclaimed = new Set<OwnedProcess>(processes);

  const tenants: TenantStatus[] = [];
  for (const { uid, namespace, name: pod, containers, coreLimit = 0 } of shares) {
    for (const { name, role, token, gpus } of containers) {
      const grant = gpus.find(({ uuid }) => uuid === gpu.uuid);
      if (!grant) continue;
      const own = processes.filter(({ container }) => container?.podUid === uid && container.name === name);
      for (const process of own) unclaimed.delete(process);
      const driverLimit = sources.limiter?.conditionOf(token);
      tenants.push({
        namespace,
        pod,
        podUid: uid,
        container: name,
        role,
        core: grant.core,
        coreLimit: Math.max(grant.core, coreLimit),
        memoryGrantedBytes: grant.memoryBytes,
        memoryUsedBytes: usage ? own.reduce((sum, { memoryBytes }) => sum + memoryBytes, 0) : null,
        utilizationPercent: usage ? meter.ofContainer(gpu.uuid, uid, name) : null,
        pids: own.map(({ pid }) => pid),
        overuse: watchdog.overuseOf(token),
        ...(driverLimit && { driverLimit }),
      });
    }
  }

  const granted = gpuLoad(shares, gpu.uuid);
  const free = freeOf({ ...gpu, occupiedBytes: sources.memory.occupiedOf(gpu.uuid) }, granted);
  const healthy = gpu.fault === undefined;
  return {
    index: gpu.index,
    uuid: gpu.uuid,
    model: gpu.model,
    busId: gpu.busId,
    numaNode: gpu.numaNode ?? null,
    healthy,
    ...(!healthy && { fault: gpu.fault }),
    ...(gpu.restriction && { restriction: gpu.restriction }),
    memoryBytes: gpu.memoryBytes,
    reservedBytes: gpu.reservedBytes,
    coreGranted: granted.core,
    memoryGrantedBytes: granted.memoryBytes,
    coreFree: healthy ? free.core : 0,
    memoryFreeBytes: healthy ? free.memoryBytes : 0,
    memoryUsedBytes: reading?.usedBytes ?? null,
    utilizationPercent: reading ? meter.ofGpu(gpu.uuid) : null,
    temperatureCelsius: reading?.temperatureCelsius ?? null,
    powerWatts: reading?.powerWatts ?? null,
    ...('error' in found && { usageProblem: found.error }),
    bookings: shares
      .map(({ uid, containers }) => ({ podUid: uid, ...podLoad(containers, gpu.uuid) }))
      .filter(({ core }) => core > 0),
    tenants,
    strangers: [...unclaimed].map(({ pid, memoryBytes, container }) => ({
      pid,
      memoryUsedBytes: memoryBytes,
      ...(container && {
        namespace: container.podNamespace,
        pod: container.podName,
        container: container.name,
      }),
    })),
  };
}
