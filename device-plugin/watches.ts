import { resolve } from 'node:path';
import type { CriClient } from '../shared/cri/index.js';
import type { KubeClient } from '../shared/kube/index.js';
import type { Service } from '../shared/service/index.js';
import { PodCache } from './allocations/pod-cache.js';
import { CdiSupport } from './cdi/cdi-support.js';
import { Driver } from './devices/driver.js';
import { NodeCache } from './devices/node-cache.js';
import type { Released } from './devices/nvml-messages.js';
import { type GpuAgentOptions, profileOf } from './options.js';

/** The longest that they wait for `start`. An agent that cannot register yet, as behind an older one, warms up meanwhile. */
const HELD_MS = 300;

/** What the agent follows: the node's pods, its Node, the runtime's support for CDI, and the driver. */
export interface Watches {
  readonly pods: PodCache;
  readonly nodeCache: NodeCache;
  readonly cdi: CdiSupport;
  readonly driver: Driver;
  /** No pod is placed before the node's annotations have been asked for, as a GPU may have been cordoned meanwhile. */
  readonly driverTried: Promise<void>;
  /** Registering needs none of them, and kubelet fails running pods if it is late. So they wait for this call. */
  readonly start: () => void;
  readonly started: Promise<void>;
}

export function createWatches(
  service: Service,
  options: GpuAgentOptions,
  { client, cri, released }: { client: KubeClient; cri: CriClient; released: Released | undefined },
): Watches {
  const { log, signal, readiness } = service;
  const { nodeName, hostRoot = '/', procRoot = '/proc', sampleMs = 5000 } = options;
  const pods = new PodCache({ client, nodeName, names: profileOf(options).resourceNames, log });
  const nodeCache = new NodeCache(client, nodeName, log);
  const cdi = new CdiSupport(cri, options.cdiDir, log);
  const driver = new Driver({
    ...{ hostRoot, procRoot, released, log },
    driverRoot: options.driverRoot && resolve(options.driverRoot),
    gpus: options.gpus,
    headroomBytes: options.headroomBytes,
    integratedBytes: options.integratedGpuMemory,
    probeIntervalMs: sampleMs,
    callTimeoutMs: options.nvmlTimeoutMs,
  });
  pods.on('gpuPodChange', () => pods.problem === undefined && nodeCache.retry());
  readiness.follow('pods', () => pods.problem);
  readiness.follow('cdi', () => cdi.problem);
  readiness.follow('driver', () => driver.problem);

  let start = (): void => undefined;
  const started = new Promise<void>((begin) => (start = begin));
  setTimeout(start, HELD_MS).unref();
  signal.addEventListener('abort', () => {
    driver.stop();
    start();
  });
  const running = started.then(() => {
    void cdi.run(sampleMs, signal);
    return Promise.all([pods.run(signal), nodeCache.run(signal)]);
  });
  service.onStop(() => running);
  const driverTried = started.then(async () => {
    if (signal.aborted) return;
    await driver.start();
    await nodeCache.tried;
  });
  return { pods, nodeCache, cdi, driver, driverTried, start, started };
}
