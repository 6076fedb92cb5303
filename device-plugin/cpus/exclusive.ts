import { Counter } from 'prom-client';
import { CpuSet } from '../../shared/cgroup/cpuset.js';
import { Hooks } from '../../shared/hooks/index.js';
import { kubeletUid } from '../../shared/kube/index.js';
import { RationError, type Service } from '../../shared/service/index.js';
import type { CpuStatus } from '../model/cpu-status.js';
import { Confiner } from './confiner.js';
import { CpuBook, type PolicyFacts } from './cpu-book.js';
import type { CpuOptions, CpuParts } from './cpu-parts.js';
import { CpuGate } from './gate.js';
import { kubeletCpuStatePath, readKubeletCpuPolicy } from './kubelet-policy.js';
import { type Machine, machineReader } from './machine.js';
import { KUBELET_STATIC, Pinner } from './pinner.js';
import type { CpuAgent } from './start.js';
import { openCpuState } from './state-file.js';
import { hasCpuAnnotation } from './wish.js';

/** Nothing tells of a write to cgroupfs that passed the runtime by. */
const AUDIT_MS = 60_000;

/** Wires `--cpu-policy exclusive`. Passes follow the GPU shares' own, which come at least every 30 s. */
export async function startExclusiveCpus(
  service: Service,
  options: CpuOptions,
  parts: CpuParts,
): Promise<CpuAgent> {
  const { log, signal, readiness } = service;
  const { kubeletRoot, nriSocket, hostRoot = '/', reservedCpus: reserved = CpuSet.of([0]) } = options;
  const { pods, statuses, cri, cgroups } = parts;
  const readMachine = machineReader(cgroups, hostRoot);
  const machine = await readMachine();
  await checkNode(service, kubeletRoot, machine, reserved);
  const store = await openCpuState(service.stateDir, 'exclusive', { signal });
  service.onStop(() => store.close());

  const hooks = new Hooks({ name: 'kube-ration-gpu', nriSocket, cri, log });
  let isListed = false;
  const listeners: (() => void)[] = [];
  let notified = store.value;
  const pinner: Pinner = new Pinner({
    ...{ ...parts, store, kubeletRoot, reserved, machine, readMachine, signal },
    runningPods: () => {
      const running = hooks.containers().filter(({ state }) => state === 'running');
      return isListed ? new Set(running.map(({ pod }) => pod.uid)) : undefined;
    },
    onPass: (revoked) => {
      book.noteRevoked(revoked);
      confiner.follow();
      if (notified === store.value) return;
      notified = store.value;
      for (const listener of listeners) listener();
    },
  });
  const reconcile = (): void => void pinner.reconcile();

  const changes = hooks.register({
    name: 'cpus',
    lostWithoutNri: 'a new container runs on all CPUs and memory nodes until it is noticed, within about 2 s',
    preCreate: async (container) => {
      await gate.beforeCreating(container);
      confiner.place(container);
    },
    postStart: (container) => confiner.suspect([container]),
    postUpdate: (container) => confiner.suspect([container]),
    postStop: ({ pod }) => (store.value.ofPod(pod.uid).length > 0 ? reconcile() : void confiner.check()),
    synchronize: (containers) => {
      isListed = true;
      confiner.suspect(containers);
      reconcile();
    },
  });
  const repairs = new Counter({
    name: 'ration_cpu_repairs_total',
    help: 'Times that a container was found off its CPUs, where something else had put it.',
    registers: [service.registry],
  });
  const confiner: Confiner = new Confiner({
    ...{ hooks, changes, cgroups, signal },
    confinementOf: ({ pod, name }) => pinner.confinementOf(pod.uid, name),
    onChecked: () => book.announce(),
    onDrift: ({ pod, name }) => {
      repairs.inc();
      log.warn(
        { pod: `${pod.namespace}/${pod.name}`, container: name },
        'something else has changed its cpuset',
      );
    },
  });
  const gate: CpuGate = new CpuGate({ pods, cri, pinner, confiner, hooks, signal });
  const book: CpuBook = new CpuBook(parts, () => factsOf(pinner, confiner, hooks), store.value.pins);

  // No container is confined before there is a file that says so.
  await pinner.reconcile();
  if (store.value.defaultCpus.isEmpty) throw new RationError('unavailable', pinner.problem ?? 'stopping');
  service.onStop(() => pinner.reconcile());
  const running = hooks.run(signal);
  const audits = setInterval(() => confiner.suspect(hooks.containers()), AUDIT_MS);
  service.onStop(() => {
    clearInterval(audits);
    return running;
  });
  readiness.follow('cpus', () => pinner.problem ?? hooks.problem);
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
    get defaultCpus() {
      return store.value.defaultCpus;
    },
    onChange: (listener) => void listeners.push(listener),
    admit: async (podUids) => {
      for (const uid of podUids) await gate.admit(uid);
    },
    status: () => ({
      policy: 'exclusive',
      pods: book.pods,
      exclusive: { ...poolStatus(pinner, confiner, reserved), hooks: hooks.status() },
    }),
  };
}

async function checkNode(
  { log }: Service,
  kubeletRoot: string,
  { cpus }: Machine,
  reserved: CpuSet,
): Promise<void> {
  const path = kubeletCpuStatePath(kubeletRoot);
  const kubelet = await readKubeletCpuPolicy(kubeletRoot);
  if (kubelet === 'static') {
    const fix = "set kubelet's cpuManagerPolicy to none, or leave --cpu-policy off";
    throw new RationError('unsupported', `cannot pin CPUs: ${KUBELET_STATIC.message} (${path}); ${fix}`);
  }
  if (kubelet === undefined)
    log.warn({ path }, "cannot tell kubelet's CPU manager policy, which must be none");
  const mismatch = `--reserved-cpus is ${String(reserved)}, and pods may use CPUs ${String(cpus)}`;
  if (!reserved.overlaps(cpus))
    throw new RationError('invalid', `${mismatch}; reserve at least one of those`);
  if (!cpus.contains(reserved)) log.warn(mismatch);
}

function factsOf(pinner: Pinner, { strays }: Confiner, { problem: blindness }: Hooks): PolicyFacts {
  const outOfService = pinner.isKubeletStatic ? KUBELET_STATIC : undefined;
  return {
    pins: pinner.state.pins,
    of: (uid) => ({
      ...{ outOfService, strays, blindness },
      claim: pinner.claims.get(uid),
      refusal: pinner.refused.get(uid),
    }),
  };
}

function poolStatus(
  { machine, state }: Pinner,
  { strays }: Confiner,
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
    strays: strays.flatMap(({ container: { pod, name }, problem }) =>
      problem === undefined ? [] : { namespace: pod.namespace, pod: pod.name, container: name, problem },
    ),
  };
}
