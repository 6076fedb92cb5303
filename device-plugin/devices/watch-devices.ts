import { Counter } from 'prom-client';
import type { KubeEvent } from '../../shared/kube/index.js';
import { messageOf, type Service } from '../../shared/service/index.js';
import { faultEvent, recordDeviceEvents } from './device-events.js';
import { Devices } from './devices.js';
import type { Driver } from './driver.js';
import { GpuHealth } from './gpu-health.js';
import type { GpuSelection } from './gpu-selection.js';
import { HealthFile } from './health-file.js';
import type { NodeCache } from './node-cache.js';

export interface DevicesOptions {
  driver: Driver;
  node: NodeCache;
  selection: GpuSelection | undefined;
  /** The UUIDs of the GPUs that have pods. */
  allocated: ReadonlySet<string>;
  path: string;
  procRoot: string;
  ignoredXids: readonly number[];
  recoveryMs: number;
  probeIntervalMs: number;
  recordNodeEvent: (event: KubeEvent) => void;
  /** Takes the outcome of each write of the file: why it failed, or `undefined`. */
  onWrite: (problem: string | undefined) => void;
}

/** Keeps the GPUs' health and cordons current, saves them, and records an Event on the node at each change. */
export async function watchDevices(service: Service, options: DevicesOptions): Promise<Devices> {
  const { driver, node, path, procRoot, ignoredXids, recoveryMs, probeIntervalMs, recordNodeEvent } = options;
  const { log, signal, registry } = service;
  const file = await HealthFile.open(path, procRoot, signal, log);
  service.onStop(() => file.close());

  const { saved } = file;
  const health = new GpuHealth({
    saved: [...saved.gpus, ...saved.leftOut],
    selection: options.selection,
    ignoredXids,
    // The first may come right after the fault.
    recoveryProbes: Math.ceil(recoveryMs / probeIntervalMs) + 1,
    onFaultChange: (change) => {
      if (change.isSelected || devices.hasPods(change.gpu.uuid))
        recordNodeEvent(faultEvent(change, recoveryMs));
    },
  });
  const devices = new Devices(driver, health, node.node?.annotations ?? saved.annotations, options.allocated);
  keepSaved(service, devices, file, options);
  recordDeviceEvents(devices, driver, recordNodeEvent);
  node.on('change', () => node.node && devices.setAnnotations(node.node.annotations));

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
    missesGpu: () => health.missesGpu(),
    xid(error) {
      xids.inc({ gpu: error.uuid, xid: error.xid });
      log.debug({ ...error, ignored: health.ignores(error.xid) }, 'the driver reported an Xid error');
      health.xid(error);
    },
  });
  devices.update();
  return devices;
}

/** A write that fails makes the agent unready, and is retried. */
function keepSaved(
  service: Service,
  devices: Devices,
  file: HealthFile,
  { probeIntervalMs, onWrite }: DevicesOptions,
): void {
  const { log, signal, readiness } = service;
  let problem: string | undefined;
  readiness.follow('health', () => problem);
  const follow = (write: Promise<void>): void =>
    void write
      .then(() => undefined, messageOf)
      .then((reason) => {
        if (signal.aborted) return;
        if (reason && reason !== problem) log.warn({ reason }, 'cannot save the health of the GPUs');
        onWrite((problem = reason));
      });
  devices.on('save', () => follow(file.save(devices.saved)));
  const timer = setInterval(() => follow(file.repair()), 2 * probeIntervalMs);
  service.onStop(() => clearInterval(timer));
}
