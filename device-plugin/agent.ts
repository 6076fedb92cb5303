import { join, resolve } from 'node:path';
import { ContainerPids } from '../shared/cgroup/index.js';
import { AGENT_MAX_SPEC_BYTES } from '../shared/cri/cri-client.js';
import { EventRecorder, KubeClient, type KubeEvent } from '../shared/kube/index.js';
import { serveLiveUsage } from '../shared/live-usage/agent-route.js';
import { NodeLayout } from '../shared/node/layout.js';
import { coalesce, messageOf, RationError, type Service } from '../shared/service/index.js';
import { restrictGpusOfOtherApi } from './allocations/other-api.js';
import { Reconciler } from './allocations/reconciler.js';
import { StatusCache } from './allocations/status-cache.js';
import { AllocationStore } from './allocations/store.js';
import { HookFolder } from './cdi/hook-folder.js';
import { Labeller } from './cdi/selinux.js';
import { SpecFolder } from './cdi/spec-folder.js';
import { actAsGpuManager } from './compat/gpu-manager.js';
import { startCpus } from './cpus/start.js';
import { reportedGpus } from './devices/devices.js';
import { readReleased } from './devices/health-file.js';
import { watchDevices } from './devices/watch-devices.js';
import {
  disableDriverLimitHooks,
  driverLimitHook,
  startDriverLimiter,
} from './enforcement/driver-limit/start.js';
import { Enforcer } from './enforcement/enforcer.js';
import { LimitCounter } from './enforcement/limit-counter.js';
import { LostMounts } from './enforcement/lost-mounts.js';
import { Watchdog } from './enforcement/watchdog.js';
import { NodeLock } from './kubelet/node-lock.js';
import { openPluginFolder } from './kubelet/open-plugin-folder.js';
import { groupByGpu } from './model/allocation.js';
import { type GpuAgentStatus, IDLE_STATUS } from './model/status.js';
import { type GpuAgentOptions, profileOf } from './options.js';
import { registerMetrics } from './report/metrics.js';
import { registerNamespaceMetrics } from './report/namespace-metrics.js';
import { publishNodeReport } from './report/node-report-publisher.js';
import { reportRestrictions } from './report/restrictions.js';
import { buildStatus } from './report/status.js';
import { unattributedProcessReporter } from './report/unattributed-processes.js';
import { WriteFailures } from './report/write-failures.js';
import { Accountant } from './usage/accountant.js';
import { MemoryTracker } from './usage/memory-tracker.js';
import { usageReader } from './usage/usage.js';
import { UtilizationMeter } from './usage/utilization-meter.js';
import { createWatches } from './watches.js';

export interface GpuAgent {
  status(): Promise<GpuAgentStatus>;
}

/** Starts the GPU agent, which runs until `service` stops. A missing driver or kubelet only makes it unready. */
export async function startGpuAgent(service: Service, options: GpuAgentOptions): Promise<GpuAgent> {
  const { log, signal, readiness, registry } = service;
  const { nodeName, hostRoot = '/', procRoot = '/proc', sampleMs = 5000, onOveruse = 'protect' } = options;
  const profile = profileOf(options);
  const names = profile.resourceNames;
  const stateDir = resolve(service.stateDir, 'gpu');
  const enforcer = await Enforcer.open(stateDir, options, { hostRoot, procRoot, log });

  const client = new KubeClient({ kubeconfig: options.kubeconfig });
  service.onStop(() => client.close());
  const layout = new NodeLayout(options, {
    timeoutMs: options.criTimeoutMs,
    maxSpecBytes: AGENT_MAX_SPEC_BYTES,
  });
  const { cri } = layout;
  service.onStop(() => layout.close());
  const events = new EventRecorder({ client, component: 'ration-gpu', nodeName, log });
  service.onStop(() => events.stop());
  // kubelet gives a node's name for its UID in Events, and `kubectl describe` looks for that.
  const recordNodeEvent = (event: KubeEvent): void =>
    events.record({ kind: 'Node', namespace: '', name: nodeName, uid: nodeName }, event);
  const writeFailures = new WriteFailures(registry, recordNodeEvent);
  const cgroups = await layout.cgroups();
  const pids = new ContainerPids(cri, cgroups);

  const healthPath = join(stateDir, 'health.json');
  const released = await readReleased(healthPath, procRoot);
  signal.throwIfAborted();
  const watches = createWatches(service, options, { client, cri, released });
  const { pods, nodeCache, cdi, driver, driverTried } = watches;
  if (options.api === 'dra') watches.start();

  const dra =
    options.api === 'dra'
      ? new (await import('./dra/dra-driver.js')).DraDriver(service, {
          ...{ nodeName, profile, client, layout, pods, nodeCache, recordNodeEvent },
        })
      : undefined;

  const waiting = new AbortController();
  const onWait = (): void => {
    log.info({ stateDir }, 'waiting for another GPU agent to stop');
    watches.start();
    void dra?.standBy();
    void import('./preflight.js').then(({ runPreflight }) =>
      runPreflight(service, options, { client, layout, pods, cdi, driver }, waiting.signal),
    );
  };
  const store = await AllocationStore.open(
    join(stateDir, 'placements.json'),
    { signal, onWait },
    log,
    async (allocation) => enforcer?.lastCoreLimit(allocation),
  ).finally(() => waiting.abort());
  readiness.set('agent', 'starting');
  service.onStop(() => store.close());

  const serveIdle = (): Promise<void> => service.serveStatus(() => IDLE_STATUS);
  const folder = await openPluginFolder(service, layout, serveIdle);
  const nodeLock = new NodeLock(service, { folder, cdiDir: options.cdiDir, pods, periodMs: sampleMs });
  await nodeLock.acquire(async () => {
    await dra?.withdraw();
    await serveIdle();
  });
  const statuses = new StatusCache(store.saved, events);

  const allocatedGpus = (): Set<string> => new Set(groupByGpu(statuses.all).keys());
  const devices = await watchDevices(service, {
    driver,
    node: nodeCache,
    selection: options.gpus,
    allocated: allocatedGpus(),
    path: healthPath,
    procRoot,
    ignoredXids: options.ignoreXids ?? [],
    recoveryMs: options.recoveryMs ?? 300_000,
    probeIntervalMs: sampleMs,
    recordNodeEvent,
    onWrite: writeFailures.listenerFor('health.json'),
  });
  statuses.on('update', () => devices.setAllocated(allocatedGpus()));

  const readUsage = usageReader(driver, pids);
  const meter = new UtilizationMeter(driver, pids);
  const memory = new MemoryTracker({
    ...{ devices, statuses, readUsage },
    headroomBytes: options.headroomBytes ?? 0,
    reclaims: onOveruse !== 'report',
  });
  meter.on('memory', (uuid, use) => memory.record(uuid, use));

  const accountant = new Accountant({
    ...{ path: join(stateDir, 'usage.json'), signal, log },
    allocations: () => store.saved,
    onWrite: writeFailures.listenerFor('usage.json'),
  });
  service.onStop(() => accountant.close());
  statuses.on('update', () => accountant.update());
  meter.on('period', (gpus) => void accountant.endPeriod(gpus));
  registerNamespaceMetrics(registry, () => accountant.durable());
  const limitCounter = enforcer && new LimitCounter(enforcer.folders);
  meter.on('period', () => void limitCounter?.sample(store.saved, meter.isQuiet));

  const { linkerHook, driverMemoryLimit } = options;
  const hooks = new HookFolder(
    {
      ...{ hostRoot, procRoot, log },
      stateDir: service.stateDir,
      hookDir: options.hookDir,
      isWanted: Boolean(linkerHook) || Boolean(driverMemoryLimit),
      onProblem: (message) => recordNodeEvent({ type: 'Warning', reason: 'GpuHookUnavailable', message }),
    },
    watches.started,
  );
  const specs = new SpecFolder(options.cdiDir, stateDir, {
    ...{ hooks, linkerHook, driverFolders: profile.driverFolders },
    labeller: new Labeller(procRoot, log),
    requiredHook: driverMemoryLimit ? (id) => driverLimitHook(hooks, stateDir, store.get(id)) : undefined,
  });

  const limiter = driverMemoryLimit
    ? await startDriverLimiter(service, stateDir, {
        ...{ driver, statuses, cri, cgroups },
        onWrite: writeFailures.listenerFor('driver-limit/hook.sock'),
      })
    : undefined;
  if (!limiter) await disableDriverLimitHooks(stateDir);
  const lostMounts = new LostMounts(cri, procRoot);
  const watchdog = new Watchdog({
    ...{ statuses, memory, readUsage, meter, pids, enforcer, lostMounts, log, registry },
    graceMs: options.overuseMs ?? 30_000,
    confirmMs: sampleMs,
    action: onOveruse,
  });
  statuses.on('update', () => watchdog.review());

  const plugin = dra ?? new (await import('./kubelet/device-plugin.js')).DevicePlugin(folder, profile);
  restrictGpusOfOtherApi(plugin.source.name, statuses, devices);
  const onPlacementsWrite = writeFailures.listenerFor('placements.json');
  const reconciler = new Reconciler({
    ...{ profile, source: plugin.source, store, specs, enforcer, lostMounts, statuses },
    ...{ devices, driverTried, memory, cdi, pods, cri, log, signal, resyncMs: options.resyncMs },
    onStateWrite: (failure) => {
      onPlacementsWrite(failure === undefined ? undefined : messageOf(failure));
      // The folder was emptied, and a waiting agent has taken the new lock. It cannot serve until this one goes.
      if (failure instanceof RationError && failure.code === 'locked') service.fail(failure);
    },
  });
  service.onStop(() => reconciler.stop());
  readiness.follow('shares', () => reconciler.problem);

  const cpus = await startCpus(service, options, {
    ...{ names, pods, statuses, devices, cri, cgroups, events, layout },
    onWrite: writeFailures.listenerFor('cpus.json'),
  });

  const status = coalesce(async () =>
    buildStatus({
      usage: await readUsage(),
      limitFigures: await limitCounter?.figuresOf(store.saved),
      ...{ meter, memory, accountant, watchdog, limiter },
      enforced: enforcer !== undefined,
      driver: driver.loaded,
      gpus: reportedGpus(devices.snapshot) ?? [],
      ignored: devices.snapshot.ignored,
      nodeProblem: nodeCache.problem,
      resources: plugin.resources,
      slice: dra?.slice,
      pods: statuses.all,
      cpus: cpus.status(),
    }),
  );
  await plugin.serve(service, { nodeLock, devices, cdi, statuses, reconciler, cpus, onTried: watches.start });
  registerMetrics(registry, status);
  await service.serveStatus(status);
  serveLiveUsage(service, status);
  if (options.gpuManager)
    await actAsGpuManager(service, options.gpuManager, { nodeName, client, pods, statuses, devices, status });

  const reconcile = (): void => void reconciler.reconcile();
  pods.on('gpuPodChange', reconcile);
  devices.on('change', reconcile);
  cdi.on('change', reconcile);
  enforcer?.on('writeFailed', (id) => reconciler.recheck(id));
  await reconciler.reconcile();
  signal.throwIfAborted();

  if (!dra && store.saved.some(({ claim }) => claim))
    (await import('./dra/retiring-driver.js')).serveRetiringDriver(service, layout);
  reportRestrictions(devices, statuses, recordNodeEvent);
  meter.on('processes', unattributedProcessReporter(statuses, recordNodeEvent));
  publishNodeReport(service, {
    ...{ client, nodeName, nodeCache, hostRoot, profile, api: options.api },
    ...{ devices, memory, statuses, pods, cpus },
  });
  void meter.run(sampleMs, signal);
  const guarding = watchdog.run(sampleMs, signal);
  service.onStop(() => guarding);
  const limiting = limiter?.run(sampleMs, signal);
  service.onStop(() => limiting);
  return { status };
}
