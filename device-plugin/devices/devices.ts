import { Counter } from 'prom-client';
import type { KubeEvent } from '../../shared/kube/index.js';
import type { Service } from '../../shared/service/index.js';
import type { Driver } from './driver.js';
import { GpuHealth, isSilence, type KnownGpu } from './gpu-health.js';
import { HealthFile } from './health-file.js';

export interface FollowOptions {
  driver: Driver;
  path: string;
  procRoot: string;
  ignoredXids: readonly number[];
  recoveryMs: number;
  probeIntervalMs: number;
  tellNode: (event: KubeEvent) => void;
}

/** Keeps the GPUs' health current, saves it, and tells the node of each change. */
export async function followHealth(service: Service, options: FollowOptions): Promise<GpuHealth> {
  const { driver, path, procRoot, ignoredXids, recoveryMs, probeIntervalMs, tellNode } = options;
  const { log, signal, registry } = service;
  const file = await HealthFile.open(path, procRoot, signal, log);
  service.onStop(() => file.close());

  const health = new GpuHealth({
    saved: file.saved,
    ignoredXids,
    // The first may come right after the fault.
    recoveryProbes: Math.ceil(recoveryMs / probeIntervalMs) + 1,
    onVerdict: (verdict, faultBefore) => tellNode(eventFor(verdict, faultBefore, recoveryMs)),
  });
  health.onChange(() => file.save((health.gpus ?? []).map((gpu) => ({ gpu, fault: gpu.fault }))));

  const xids = new Counter({
    name: 'ration_gpu_xid_errors_total',
    help: 'Xid errors since the agent started, ignored ones included.',
    labelNames: ['gpu', 'xid'],
    registers: [registry],
  });
  driver.observe({
    loaded: (loaded) => health.loaded(loaded),
    probed: (samples) => health.probed(samples),
    unanswered: (problem) => health.unanswered(problem),
    xid(error) {
      xids.inc({ gpu: error.uuid, xid: error.xid });
      log.debug({ ...error, ignored: health.ignores(error.xid) }, 'the driver reported an Xid error');
      health.xid(error);
    },
  });
  return health;
}

function eventFor({ gpu, fault }: KnownGpu, faultBefore: string | undefined, recoveryMs: number): KubeEvent {
  const label = `GPU ${gpu.index} (${gpu.uuid})`;
  const probes = isSilence(fault ?? faultBefore) ? 'answered' : `probed healthy for ${recoveryMs / 1000} s`;
  if (fault === undefined) {
    return {
      type: 'Normal',
      reason: 'GpuRecovered',
      message: `${label} has ${probes}, and is offered again`,
    };
  }
  const message = `${label} is withdrawn: ${fault}. It returns once it has ${probes}; dmesg on the node says more`;
  return { type: 'Warning', reason: 'GpuUnhealthy', message };
}
