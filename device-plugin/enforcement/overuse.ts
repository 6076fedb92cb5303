import type { KubeEvent } from '../../shared/kube/index.js';
import type { GpuProcess } from '../devices/nvml-messages.js';
import type { Tenant } from '../model/allocation.js';

/** NVML's utilisation is noisy even when averaged, so only this many points above the limit count. */
const COMPUTE_MARGIN = 15;
/**
 * What the driver may take for a process without an allocation that the stand-in could refuse: the modules of cuDNN
 * and cuBLAS are hundreds of MiB, and each KiB of a kernel's stack is 264 MiB of local memory on an H100.
 */
const OVERHEAD_PER_PROCESS_BYTES = 768 * 2 ** 20;
/** Neighbours bear the overhead, so more processes do not earn more than this. */
const MAX_OVERHEAD_BYTES = 2 * 2 ** 30;

const REASONS = { memory: 'GpuMemoryOveruse', compute: 'GpuComputeOveruse', bypass: 'GpuStandInBypassed' };
export type OveruseKind = keyof typeof REASONS;

export interface Use<P extends GpuProcess = GpuProcess> {
  readonly processes: readonly P[];
  /** Those of them that are known not to go through the stand-in. */
  readonly bypassing: readonly P[];
  readonly utilizationPercent: number | null;
}

const mib = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;

export function totalBytes(processes: readonly GpuProcess[]): number {
  return processes.reduce((sum, { memoryBytes }) => sum + memoryBytes, 0);
}

/** How far above its share a container may be. Only what its processes hold under the stand-in can be overhead. */
function overheadAllowance({ processes, bypassing }: Pick<Use, 'processes' | 'bypassing'>): number {
  const bytes = processes
    .filter(({ pid }) => !bypassing.some((each) => each.pid === pid))
    .reduce((sum, { memoryBytes }) => sum + Math.min(memoryBytes, OVERHEAD_PER_PROCESS_BYTES), 0);
  return Math.min(bytes, MAX_OVERHEAD_BYTES);
}

/**
 * What a container holds above its share and all the overhead that it could have. If the stand-in caps each of its
 * processes, the excess is the driver's doing, such as a kernel's large stack, and it gets the most.
 */
export function bytesBeyondOverhead(
  share: Pick<Tenant, 'memoryBytes'>,
  { processes, bypassing }: Pick<Use, 'processes' | 'bypassing'>,
): number {
  const overhead =
    bypassing.length > 0 ? overheadAllowance({ processes, bypassing: [] }) : MAX_OVERHEAD_BYTES;
  return Math.max(0, totalBytes(processes) - share.memoryBytes - overhead);
}

/** Each way in which a container is beyond its share at this moment, with the Event that would say so. */
export function overuseOf(tenant: Tenant, use: Use): Map<OveruseKind, KubeEvent> {
  const found = new Map<OveruseKind, KubeEvent>();
  const note = (kind: OveruseKind, what: string): void =>
    void found.set(kind, {
      type: 'Warning',
      reason: REASONS[kind],
      message: `container "${tenant.name}" ${what}`,
    });
  const used = totalBytes(use.processes);
  const allowance = overheadAllowance(use);
  if (used > tenant.memoryBytes + allowance) {
    const margin = allowance > 0 ? ` and ${mib(allowance)} for the driver's overhead` : '';
    note(
      'memory',
      `holds ${mib(used)} of ${tenant.uuid}, above its share of ${mib(tenant.memoryBytes)}${margin}`,
    );
  }
  const busy = Math.round(use.utilizationPercent ?? 0);
  if (busy > tenant.coreLimit + COMPUTE_MARGIN) {
    note('compute', `keeps ${tenant.uuid} ${busy}% busy, above its limit of ${tenant.coreLimit}%`);
  }
  if (use.bypassing.length > 0) {
    const pids = use.bypassing.map(({ pid }) => pid).join(', ');
    note(
      'bypass',
      `uses ${tenant.uuid} past its limits (host pid ${pids}); it must load the libcuda.so.1 that it is given`,
    );
  }
  return found;
}

/** The process to end first: the largest of those that pass the stand-in by, else of all. */
export function offenderOf<P extends GpuProcess>({ processes, bypassing }: Use<P>): P | undefined {
  return (bypassing.length > 0 ? bypassing : processes).toSorted((a, b) => b.memoryBytes - a.memoryBytes)[0];
}

/** For a pod whose booked memory another held. It does not name the other, which may be another team's. */
export function reclaimEvent(uuid: string, freedBytes: number): KubeEvent {
  return {
    type: 'Warning',
    reason: 'GpuMemoryReclaimed',
    message: `another pod was above its share of ${uuid}, and left too little for this one, whose allocations may have failed; killing its processes freed ${mib(freedBytes)}`,
  };
}

export function killEvent(tenant: Tenant, { pid, memoryBytes }: GpuProcess, failure?: string): KubeEvent {
  const what = `host pid ${pid} of container "${tenant.name}", which held ${mib(memoryBytes)}`;
  return failure === undefined
    ? {
        type: 'Warning',
        reason: 'GpuProcessKilled',
        message: `killed ${what}; the share is ${mib(tenant.memoryBytes)}`,
      }
    : {
        type: 'Warning',
        reason: 'GpuKillFailed',
        message: `cannot kill ${what}: ${failure}; the agent needs CAP_KILL`,
      };
}
