import { EventEmitter } from 'node:events';
import { Counter } from 'prom-client';
import { CpuSet } from '../../shared/cgroup/cpuset.js';
import { Hooks } from '../../shared/hooks/index.js';
import { registerNriMetric } from '../../shared/hooks/nri-metric.js';
import { kubeletUid } from '../../shared/kube/index.js';
import { DEFAULT_KUBELET_ROOT } from '../../shared/node/usual-paths.js';
import { RationError, type Service } from '../../shared/service/index.js';
import type { CpuStatus } from '../model/cpu-status.js';
import { CpuAllocator, KUBELET_STATIC } from './allocator.js';
import { hasCpuAnnotation } from './annotations.js';
import type { CpuAgent } from './cpu-agent.js';
import { CpusetReconciler } from './cpuset-reconciler.js';
import type { CpuDependencies } from './dependencies.js';
import { CpuGate } from './gate.js';
import { kubeletCpuStatePath, readKubeletCpuPolicy } from './kubelet-policy.js';
import { type Machine, machineReader } from './machine.js';
import type { CpuOptions } from './policy.js';
import { openCpuState, restoreLiftedPins } from './state-file.js';
import { CpuStatusCache, type PolicyObservation } from './status-cache.js';

/** A write straight to cgroupfs triggers no hook, so all cpusets are read back this often. */
const RESYNC_MS = 60_000;
const DEFAULT_RESERVED = CpuSet.of([0]);

/** Wires `--cpu-policy exclusive`. The allocator runs after each pass of the GPU reconciler, so at least every 30 s. */
export async function startExclusiveCpus(
  service: Service,
  options: CpuOptions,
  dependencies: CpuDependencies,
): Promise<CpuAgent> {
  const { log, signal, readiness } = service;
  const { nriSocket, hostRoot = '/', reservedCpus: reserved = DEFAULT_RESERVED } = options;
  const { pods, statuses, cri, cgroups } = dependencies;
  const readMachine = machineReader(cgroups, hostRoot);
  const machine = await readMachine();
  const { value: kubeletRoot } = await dependencies.layout.kubeletRoot();
  // A static policy under a root that nobody named costs only the pins, which /readyz says, and not the node's GPUs.
  if (options.kubeletRoot !== undefined || kubeletRoot === DEFAULT_KUBELET_ROOT)
    await checkKubeletPolicy(log, kubeletRoot);
  checkReservedCpus(log, options, machine);
  const store = await openCpuState(service.stateDir, 'exclusive', { signal });
  service.onStop(() => store.close());
  await restoreLiftedPins(store, service.stateDir);

  const hooks = new Hooks({ name: 'kube-ration-gpu', nriSocket, cri, log });
  registerNriMetric(service.registry, 'cpu', nriSocket === undefined ? undefined : hooks);
  let isListed = false;
  const emitter = new EventEmitter<{ change: [] }>();
  let notified = store.value;
  const allocator: CpuAllocator = new CpuAllocator({
    ...{ ...dependencies, store, reserved, machine, readMachine, signal },
    runningPods: () => {
      const running = hooks.containers().filter(({ state }) => state === 'running');
      return isListed ? new Set(running.map(({ pod }) => pod.uid)) : undefined;
    },
    onPass: (revoked) => {
      statusCache.addRevoked(revoked);
      cpusets.updateAll();
      if (notified === store.value) return;
      notified = store.value;
      emitter.emit('change');
    },
  });
  const reconcile = (): void => void allocator.reconcile();

  const changes = hooks.register({
    name: 'cpus',
    lostWithoutNri: 'a new container runs on all CPUs and memory nodes until it is noticed, within about 2 s',
    preCreate: async (container, context) => {
      await gate.beforeCreating(container, context.signal);
      cpusets.beforeCreating(container);
    },
    postStart: (container) => cpusets.recheck([container]),
    postUpdate: (container) => cpusets.recheck([container]),
    postStop: ({ pod }) => (store.value.ofPod(pod.uid).length > 0 ? reconcile() : void cpusets.check()),
    synchronize: (containers) => {
      isListed = true;
      cpusets.recheck(containers);
      reconcile();
    },
  });
  const repairs = new Counter({
    name: 'ration_cpu_repairs_total',
    help: 'Times that a container was found off its CPUs, where something else had put it.',
    registers: [service.registry],
  });
  const cpusets: CpusetReconciler = new CpusetReconciler({
    ...{ hooks, changes, cgroups, signal },
    desiredCpusetOf: ({ pod, name }) => allocator.desiredCpusetOf(pod.uid, name),
    onChecked: () => statusCache.recordEvents(),
    onDrift: ({ pod, name }) => {
      repairs.inc();
      log.warn(
        { pod: `${pod.namespace}/${pod.name}`, container: name },
        'something else has changed its cpuset',
      );
    },
    onStuck: ({ pod, name }, problem) => {
      // A pinned container's failure is in its pod's condition.
      if (store.value.get(pod.uid, name)) return;
      statusCache.recordWarning(
        pod,
        'CpusNotSet',
        `container "${name}" is not on the shared CPUs: ${problem}`,
      );
    },
  });
  const gate: CpuGate = new CpuGate({
    ...{ pods, cri, allocator, cpusets, hooks, signal },
    onRelease: (podUid, message) => {
      const pod = statuses.get(podUid);
      if (pod) statusCache.recordWarning(pod, 'CpusNotPinned', message);
    },
  });
  const statusCache: CpuStatusCache = new CpuStatusCache(
    dependencies,
    () => observePolicy(allocator, cpusets, hooks),
    store.value.pins,
  );

  // The state file must exist before any cpuset is changed, since `ration lift` goes by it.
  await allocator.reconcile();
  if (store.value.defaultCpus.isEmpty) throw new RationError('unavailable', allocator.problem ?? 'stopping');
  service.onStop(() => allocator.reconcile());
  const running = hooks.run(signal);
  const resync = setInterval(() => cpusets.recheck(hooks.containers()), RESYNC_MS);
  service.onStop(() => {
    clearInterval(resync);
    return running;
  });
  readiness.follow('cpus', () => allocator.problem ?? hooks.problem);
  statuses.on('update', reconcile);
  pods.on('podChange', (versions) => {
    if (hooks.status().transport === 'cri') void hooks.refresh();
    const matters = versions.some(
      (pod) => hasCpuAnnotation(pod.metadata.annotations) || store.value.ofPod(kubeletUid(pod)).length > 0,
    );
    if (matters) reconcile();
  });

  return {
    get pins() {
      return store.value.pins;
    },
    on: (event, listener) => void emitter.on(event, listener),
    admit: async (podUids) => {
      for (const uid of podUids) await gate.admit(uid);
    },
    status: () => ({
      policy: 'exclusive',
      pods: statusCache.pods,
      exclusive: { ...poolStatus(allocator, cpusets, reserved), hooks: hooks.status() },
    }),
  };
}

/** Throws if kubelet's own policy rules ours out. */
export async function checkKubeletPolicy(log: Service['log'], kubeletRoot: string): Promise<void> {
  const path = kubeletCpuStatePath(kubeletRoot);
  const kubelet = await readKubeletCpuPolicy(kubeletRoot);
  if (kubelet === 'static') {
    const fix = "set kubelet's cpuManagerPolicy to none, or leave --cpu-policy off";
    throw new RationError('unsupported', `cannot pin CPUs: ${KUBELET_STATIC.message} (${path}); ${fix}`);
  }
  if (kubelet === undefined)
    log.warn({ path }, "cannot tell kubelet's CPU manager policy, which must be none");
}

export function checkReservedCpus(
  log: Service['log'],
  { reservedCpus: reserved = DEFAULT_RESERVED }: CpuOptions,
  { cpus }: Machine,
): void {
  const mismatch = `--reserved-cpus is ${String(reserved)}, and pods may use CPUs ${String(cpus)}`;
  if (!reserved.overlaps(cpus))
    throw new RationError('invalid', `${mismatch}; reserve at least one of those`);
  if (!cpus.contains(reserved)) log.warn(mismatch);
}

function observePolicy(
  allocator: CpuAllocator,
  { drifted }: CpusetReconciler,
  { problem: runtimeProblem }: Hooks,
): PolicyObservation {
  const disabled = allocator.isKubeletStatic ? KUBELET_STATIC : undefined;
  return {
    pins: allocator.state.pins,
    of: (uid) => ({
      ...{ disabled, drifted, runtimeProblem },
      request: allocator.requests.get(uid),
      unmet: allocator.unmet.get(uid),
    }),
  };
}

function poolStatus(
  { machine, state }: CpuAllocator,
  { drifted }: CpusetReconciler,
  reserved: CpuSet,
): Omit<NonNullable<CpuStatus['exclusive']>, 'hooks'> {
  const free = state.defaultCpus.without(reserved);
  return {
    reservedCpus: String(reserved),
    defaultCpus: String(state.defaultCpus),
    defaultCount: state.defaultCpus.size,
    numaNodes: machine.nodes.map(({ id, cpus }) => ({
      id,
      cpus: String(cpus),
      freeCount: cpus.within(free).size,
    })),
    strays: drifted.flatMap(({ container: { pod, name }, problem }) =>
      problem === undefined ? [] : { namespace: pod.namespace, pod: pod.name, container: name, problem },
    ),
  };
}
