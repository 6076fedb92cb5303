import { EventEmitter } from 'node:events';
import { Counter } from 'prom-client';
import type { KubeEvent } from '../../shared/kube/index.js';
import { messageOf, type Service } from '../../shared/service/index.js';
import type { Device } from '../model/device.js';
import type { Driver } from './driver.js';
import { GpuHealth, isUnresponsive, type KnownGpu } from './gpu-health.js';
import { HealthFile } from './health-file.js';
import type { Installation } from './installation.js';

/** What the node has, at one moment. */
export interface DeviceSnapshot {
  /** Lost ones included. Undefined until a driver has loaded. */
  readonly gpus: readonly Device[] | undefined;
  /** The GPUs as an earlier run left them. They are enough to count capacity by, but not to place a pod. */
  readonly remembered: GpuHealth['remembered'];
  /** The driver's files and device nodes. It is the same object for as long as nothing in it changes. */
  readonly installation: Installation | undefined;
  /** Whether there is known to be no installation. During the first attempt to load the driver, it is not. */
  readonly driverMissing: boolean;
}

/** The node's GPUs and their driver. `change` is emitted when `snapshot` has changed. */
export class Devices extends EventEmitter<{ change: [] }> {
  readonly #driver: Driver;
  readonly #health: GpuHealth;

  constructor(driver: Driver, health: GpuHealth) {
    super();
    this.#driver = driver;
    this.#health = health;
    driver.on('change', () => this.emit('change'));
    health.on('change', () => this.emit('change'));
  }

  get snapshot(): DeviceSnapshot {
    const { gpus, remembered } = this.#health;
    return { gpus, remembered, installation: this.#driver.installation, driverMissing: this.#driver.missing };
  }
}

export interface DevicesOptions {
  driver: Driver;
  path: string;
  procRoot: string;
  ignoredXids: readonly number[];
  recoveryMs: number;
  probeIntervalMs: number;
  recordNodeEvent: (event: KubeEvent) => void;
  /** Takes the outcome of each write of the file: why it failed, or `undefined`. */
  onWrite: (problem: string | undefined) => void;
}

/** Keeps the GPUs' health current, saves it, and records an Event on the node at each change. */
export async function watchDevices(service: Service, options: DevicesOptions): Promise<Devices> {
  const { driver, path, procRoot, ignoredXids, recoveryMs, probeIntervalMs, recordNodeEvent } = options;
  const { log, signal, registry } = service;
  const file = await HealthFile.open(path, procRoot, signal, log);
  service.onStop(() => file.close());

  const health = new GpuHealth({
    saved: file.saved,
    ignoredXids,
    // The first may come right after the fault.
    recoveryProbes: Math.ceil(recoveryMs / probeIntervalMs) + 1,
    onFaultChange: (gpu, faultBefore) => recordNodeEvent(eventFor(gpu, faultBefore, recoveryMs)),
  });
  keepSaved(service, health, file, options);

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
  return new Devices(driver, health);
}

/** A write that fails makes the agent unready, and is retried. */
function keepSaved(
  service: Service,
  health: GpuHealth,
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
  health.on('change', () => follow(file.save((health.gpus ?? []).map((gpu) => ({ gpu, fault: gpu.fault })))));
  const timer = setInterval(() => follow(file.repair()), 2 * probeIntervalMs);
  service.onStop(() => clearInterval(timer));
}

function eventFor({ gpu, fault }: KnownGpu, faultBefore: string | undefined, recoveryMs: number): KubeEvent {
  const label = `GPU ${gpu.index} (${gpu.uuid})`;
  const probes = isUnresponsive(fault ?? faultBefore)
    ? 'answered'
    : `probed healthy for ${recoveryMs / 1000} s`;
  if (fault === undefined) {
    return {
      type: 'Normal',
      reason: 'GpuRecovered',
      message: `${label} has ${probes}, and takes pods again`,
    };
  }
  const message = `${label} is unhealthy: ${fault}. It returns once it has ${probes}; dmesg on the node says more`;
  return { type: 'Warning', reason: 'GpuUnhealthy', message };
}
