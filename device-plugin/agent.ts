import { join, resolve } from 'node:path';
import { Cgroups, ContainerPids } from '../shared/cgroup/index.js';
import { CriClient } from '../shared/cri/index.js';
import { DEFAULT_RULES, type Rules } from '../shared/gpu/request.js';
import { GPU_MANAGER_RESOURCE_NAMES, RESOURCE_KINDS } from '../shared/gpu/resources.js';
import { EventRecorder, KubeClient, type KubeEvent } from '../shared/kube/index.js';
import { coalesce, type Service } from '../shared/service/index.js';
import { actAsGpuManager, GPU_MANAGER_ENV, type GpuManagerOptions } from './compat/gpu-manager.js';
import type { CpuOptions } from './cpus/cpu-parts.js';
import { startCpus } from './cpus/start.js';
import {
  disableDriverLimitHooks,
  DRIVER_LIMIT_HOOK,
  driverLimitHook,
  startDriverLimiter,
} from './enforcement/driver-limit/start.js';
import { Driver } from './devices/driver.js';
import type { GpuSelection } from './devices/gpu-selection.js';
import { type EnforcementOptions, standInParts } from './enforcement/options.js';
import { tenantsOf } from './model/allocation.js';
import { Watchdog } from './enforcement/watchdog.js';
import { followHealth } from './devices/devices.js';
import { loadDevicePluginApi } from './kubelet/api.js';
import { KubeletCheckpoint } from './kubelet/kubelet-checkpoint.js';
import { Offers } from './kubelet/device-list-cache.js';
import { PluginFolder } from './kubelet/plugin-folder.js';
import { serveResource } from './kubelet/serve-resource.js';
import { HookFolder } from './cdi/linker/hook-folder.js';
import { MemoryTracker } from './usage/memory-tracker.js';
import { publishNodeReport } from './report/node-report-publisher.js';
import { registerMetrics } from './report/metrics.js';
import { restrictionReporter } from './report/restrictions.js';
import type { GpuAgentStatus } from './model/status.js';
import { buildStatus } from './report/status.js';
import { strangerReporter } from './report/unattributed-processes.js';
import { usageReader } from './usage/usage.js';
import { UtilizationMeter } from './usage/utilization-meter.js';
import { Binder } from './allocations/reconciler.js';
import { CdiSupport } from './cdi/cdi-support.js';
import { openPlacements } from './allocations/store.js';
import { PodDirectory } from './allocations/pod-cache.js';
import { ShareBook } from './allocations/status-cache.js';
import { SpecFolder } from './cdi/spec-folder.js';

export interface GpuAgentOptions extends EnforcementOptions, CpuOptions {
  nodeName: string;
  kubeconfig?: string;
  kubeletRoot: string;
  criEndpoint?: string;
  criTimeoutMs?: number | undefined;
  /** A folder in which the runtime looks for CDI specs. */
  cdiDir: string;
  /** Whether specs have the hook that puts the driver first in a container's linker cache. */
  linkerHook?: boolean;
  /** If absent, the usual places under `hostRoot` are searched. */
  driverRoot?: string;
  /** Default `/`. */
  hostRoot?: string;
  /** Default `/proc`. Its mountinfo leads to the cgroup trees. */
  procRoot?: string;
  nvmlTimeoutMs?: number;
  /** Default all. */
  gpus?: GpuSelection;
  /** Kept free on each GPU. Default 0. */
  headroomBytes?: number;
  /** The size of each GPU that reports none. If absent, such a GPU is only given whole. */
  integratedGpuMemory?: number;
  /** Whether the driver itself caps each share's memory. Default false. */
  driverMemoryLimit?: boolean;
  /** In units. */
  minShareMemory?: number;
  /** Besides applications' own. */
  ignoreXids?: readonly number[];
  /** How long a failed GPU must probe healthy. Default 300,000. */
  recoveryMs?: number;
  /** How often GPUs are probed and metered. Default 5,000. */
  sampleMs?: number;
  /** If set, the agent stands in for gpu-manager. */
  gpuManager?: GpuManagerOptions;
}

export interface GpuAgent {
  status(): Promise<GpuAgentStatus>;
}

/** Starts the device plugin, which runs until `service` stops. A missing driver or kubelet only makes it unready. */
export async function startGpuAgent(service: Service, options: GpuAgentOptions): Promise<GpuAgent> {
  const { log, signal, readiness } = service;
  const {
    nodeName,
    hostRoot = '/',
    procRoot = '/proc',
    sampleMs = 5000,
    gpuManager,
    driverMemoryLimit,
    onOveruse = 'protect',
  } = options;
  const rules = rulesOf(options);
  const { names } = rules;
  const stateDir = resolve(service.stateDir, 'gpu');
  const standIn = await standInParts(stateDir, options, log);
  const enforcer = standIn?.enforcer;

  const client = new KubeClient({ kubeconfig: options.kubeconfig });
  service.onStop(() => client.close());
  const cri = new CriClient({ endpoint: options.criEndpoint, timeoutMs: options.criTimeoutMs });
  service.onStop(() => cri.close());
  const events = new EventRecorder({ client, component: 'ration-gpu', nodeName, log });
  service.onStop(() => events.stop());
  // kubelet gives a node's name for its UID in Events, and `kubectl describe` looks for that.
  const tellNode = (event: KubeEvent): void =>
    events.record({ kind: 'Node', namespace: '', name: nodeName, uid: nodeName }, event);
  const cgroups = await Cgroups.discover({ procRoot });
  const pids = new ContainerPids(cri, cgroups);

  // These three warm up while an older agent still holds the state, so that taking over from it is quick.
  const pods = new PodDirectory({ client, nodeName, names, log });
  const watching = pods.run(signal);
  service.onStop(() => watching);
  readiness.follow('pods', () => pods.problem);

  const cdi = new CdiSupport(cri, options.cdiDir, log);
  void cdi.run(sampleMs, signal);
  readiness.follow('cdi', () => cdi.problem);

  signal.throwIfAborted();
  const driverRoot = options.driverRoot && resolve(options.driverRoot);
  const driver = new Driver({
    driverRoot,
    hostRoot,
    gpus: options.gpus,
    headroomBytes: options.headroomBytes,
    integratedBytes: options.integratedGpuMemory,
    probeIntervalMs: sampleMs,
    callTimeoutMs: options.nvmlTimeoutMs,
    log,
  });
  const driverTried = driver.start();
  signal.addEventListener('abort', () => driver.stop());
  readiness.follow('driver', () => driver.problem);

  const onWait = (): void => {
    log.info({ stateDir }, 'waiting for another GPU agent to stop');
    // A rolling update with maxSurge stops the old agent only once the new one is ready.
    readiness.set('agent', undefined);
  };
  const store = await openPlacements(join(stateDir, 'placements.json'), { signal, onWait }, log);
  readiness.set('agent', 'starting');
  service.onStop(() => store.close());

  const health = await followHealth(service, {
    driver,
    path: join(stateDir, 'health.json'),
    procRoot,
    ignoredXids: options.ignoreXids ?? [],
    recoveryMs: options.recoveryMs ?? 300_000,
    probeIntervalMs: sampleMs,
    tellNode,
  });

  const api = loadDevicePluginApi();
  const folder = new PluginFolder(resolve(options.kubeletRoot));
  const checkpoint = new KubeletCheckpoint(folder.checkpoint, names, api);
  const hooks =
    options.linkerHook || driverMemoryLimit
      ? new HookFolder(join(stateDir, 'hooks'), log, [DRIVER_LIMIT_HOOK])
      : undefined;
  const specs = new SpecFolder(options.cdiDir, join(stateDir, 'limits'), {
    hooks: hooks && {
      command: options.linkerHook ? hooks.command : Promise.resolve(undefined),
      sweep: (inUse) => hooks.sweep(inUse),
    },
    requiredHook:
      hooks && driverMemoryLimit ? (container) => driverLimitHook(hooks, stateDir, container) : undefined,
    enforcer,
    gpuManagerPaths: rules.gpuManager,
  });
  const saved = store.value.pods.map(async (pod) => ({
    ...pod,
    coreLimit: await enforcer?.lastCoreLimit(pod),
  }));
  const shares = new ShareBook(await Promise.all(saved), events);
  shares.onUpdate(() => enforcer?.follow(tenantsOf(shares.all)));
  service.onStop(() => enforcer?.flush());
  readiness.follow('limits', () => enforcer?.problem);
  const limiter = driverMemoryLimit
    ? await startDriverLimiter(service, stateDir, { driver, shares, cri, cgroups })
    : undefined;
  if (!limiter) await disableDriverLimitHooks(stateDir);
  const readUsage = usageReader(driver, pids);
  const memory = new MemoryTracker({
    ...{ health, shares, readUsage },
    headroomBytes: options.headroomBytes ?? 0,
    reclaims: onOveruse !== 'report',
  });
  const binder = new Binder({
    rules,
    driver,
    driverTried,
    health,
    memory,
    cdi,
    checkpoint,
    pods,
    cri,
    store,
    specs,
    shares,
    log,
    signal,
  });
  service.onStop(() => binder.stop());
  readiness.follow('shares', () => binder.problem);

  const cpus = await startCpus(service, options, { names, pods, shares, health, cri, cgroups, events });

  const offers = new Offers({ driver, health, cdi, checkpoint, shares });
  const env = gpuManager ? GPU_MANAGER_ENV : {};
  const registrations = RESOURCE_KINDS.map((kind) =>
    serveResource(kind, { service, names, env, folder, api, offers, binder, cpus }),
  );

  const meter = new UtilizationMeter(driver, pids);
  meter.onPeriod(strangerReporter(shares, tellNode));
  meter.onMemory((uuid, use) => memory.record(uuid, use));
  const watchdog = new Watchdog({
    ...{ shares, memory, readUsage, meter, pids, standIn, procRoot, log, registry: service.registry },
    graceMs: options.overuseMs ?? 30_000,
    confirmMs: sampleMs,
    action: onOveruse,
  });
  shares.onUpdate(() => watchdog.review());
  const status = coalesce(async () =>
    buildStatus({
      usage: await readUsage(),
      meter,
      memory,
      watchdog,
      limiter,
      enforced: standIn !== undefined,
      driver: driver.loaded,
      gpus: health.gpus ?? [],
      resources: registrations.map(({ resourceName, problem }) => ({
        name: resourceName,
        registered: problem === undefined,
      })),
      shares: shares.all,
      cpus: cpus.status(),
    }),
  );
  registerMetrics(service.registry, status);
  await service.serveStatus(status);
  if (gpuManager)
    await actAsGpuManager(service, gpuManager, { nodeName, client, pods, shares, health, status });

  await offers.refresh();
  signal.throwIfAborted();
  const reconcile = (): void => void binder.reconcile();
  const onSocketHint = (): void => registrations.forEach((each) => void each.check());
  pods.onChange(reconcile);
  driver.onChange(reconcile);
  health.onChange(reconcile);
  cdi.onChange(reconcile);
  service.onStop(folder.watch({ onSocketHint, onCheckpointChange: reconcile }, log));
  await binder.reconcile();
  signal.throwIfAborted();
  const reportRestrictions = restrictionReporter(shares, tellNode);
  health.onChange(() => reportRestrictions(health.gpus ?? []));
  reportRestrictions(health.gpus ?? []);
  publishNodeReport(service, {
    client,
    nodeName,
    hostRoot,
    rules,
    driver,
    health,
    memory,
    shares,
    pods,
    cpus,
  });
  void meter.run(sampleMs, signal);
  const guarding = watchdog.run(sampleMs, signal);
  service.onStop(() => guarding);
  const limiting = limiter?.run(sampleMs, signal);
  service.onStop(() => limiting);
  return { status };
}

function rulesOf({ gpuManager, minShareMemory }: GpuAgentOptions): Rules {
  if (!gpuManager)
    return { ...DEFAULT_RULES, minShareMemory: minShareMemory ?? DEFAULT_RULES.minShareMemory };
  // gpu-manager takes a share of any size, and on its GPUs a context may fit in one unit.
  const sharing = gpuManager.shareMode ?? true;
  return {
    names: GPU_MANAGER_RESOURCE_NAMES,
    minShareMemory: minShareMemory ?? 1,
    sharing,
    gpuManager: true,
  };
}
