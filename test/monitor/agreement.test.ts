import assert from 'node:assert/strict';
import fc from 'fast-check';
import { buildReport } from '../../device-plugin/report/node-report.ts';
import { plan } from '../../device-plugin/allocations/plan.ts';
import { findAnomalies } from '../../monitor/audit/checks.ts';
import { clusterPodSchema } from '../../monitor/cluster/cluster-pod.ts';
import { forecastNode } from '../../monitor/extender/node-forecast.ts';
import { judge } from '../../monitor/extender/node-fit.ts';
import { CpuSet } from '../../shared/cgroup/cpuset.ts';
import { withRoles } from '../../shared/gpu/pod-containers.ts';
import { DEFAULT_RULES } from '../../shared/gpu/request.ts';
import { GPU_MANAGER_RESOURCE_NAMES } from '../../shared/gpu/resources.ts';
import { podSchema } from '../../shared/kube/index.ts';
import { parseQuantity } from '../../shared/kube/quantity.ts';
import { gpu, UNIT, vcuda } from '../device-plugin/gpu-pod.ts';
import { nodeInfoOf } from './cluster/node-infos.ts';
import { nodeObject, podObject, uuidOf } from './objects.ts';

const COMPAT = { names: GPU_MANAGER_RESOURCE_NAMES, minShareMemory: 1, sharing: true, gpuManager: true };
const topology = ['0-7', '8-15'].map((cpus, id) => ({
  id,
  cpus: CpuSet.parse(cpus),
  memoryBytes: 32 * 2 ** 30,
}));
const reserved = { cpu: parseQuantity('1'), memory: parseQuantity('2Gi') };

const container = fc.record({
  core: fc.oneof({ weight: 4, arbitrary: fc.integer({ min: 5, max: 80 }) }, fc.constantFrom(100, 200, 150)),
  memory: fc.oneof({ weight: 4, arbitrary: fc.integer({ min: 1, max: 30 }) }, fc.constantFrom(40, 41, 81)),
});
const wish = fc.record({
  init: fc.array(fc.tuple(container, fc.constantFrom(undefined, 'Always')), { maxLength: 1 }),
  apps: fc.array(container, { minLength: 1, maxLength: 2 }),
  annotations: fc.constantFrom(
    {},
    {},
    { 'kube-ration.io/gpu-placement': 'spread' },
    { 'kube-ration.io/gpu-model': 'A100' },
    { 'kube-ration.io/gpu-uuid': uuidOf(1) },
    { 'tencent.com/predicate-gpu-idx-0': '1' },
  ),
});
const scene = fc.record({
  rules: fc.constantFrom(DEFAULT_RULES, COMPAT),
  gpus: fc
    .array(fc.tuple(fc.boolean(), fc.nat(9), fc.constantFrom(0, 0, 1, 25)), { minLength: 2, maxLength: 5 })
    .map((all) =>
      all.map(([large, luck, occupied], index) => ({
        ...{ uuid: uuidOf(index), index, minor: index, numaNode: undefined },
        model: large ? 'NVIDIA H100' : 'NVIDIA A100',
        memoryBytes: luck === 8 ? 0 : (large ? 80 : 40) * UNIT + 12_345,
        occupiedBytes: luck === 8 ? 0 : occupied * UNIT,
        restriction: { 6: 'ComputeProhibited', 7: 'ExclusiveMode', 8: 'MemoryUnknown' }[luck],
        fault: luck === 9 ? 'lost' : undefined,
      })),
    ),
  wishes: fc.array(wish, { minLength: 1, maxLength: 7 }),
});

function podOf({ init, apps, annotations }, index, rules) {
  const resources = ({ core, memory }) => ({ limits: (rules.gpuManager ? vcuda : gpu)(core, memory) });
  return podObject(`pod-${index}`, undefined, {
    metadata: { annotations },
    initContainers: init.map(([each, restartPolicy]) => ({
      name: 'init',
      restartPolicy,
      resources: resources(each),
    })),
    containers: apps.map((each, place) => ({ name: `app-${place}`, resources: resources(each) })),
  });
}

/** What the plugin decides when kubelet admits `pods` in this order. */
function pluginPlan(pods, gpus, rules) {
  const admitted = new Map();
  const live = new Map();
  for (const [index, { metadata, spec }] of pods.entries()) {
    const all = withRoles(spec);
    const ids = ({ resources }, kind) => Array(Number(resources.limits[rules.names[kind]])).fill('id');
    const containers = all.map(({ container }) => ({
      name: container.name,
      token: `${index}-${container.name}`,
      ids: { core: ids(container, 'core'), memory: ids(container, 'memory') },
    }));
    admitted.set(metadata.uid, { uid: metadata.uid, containers });
    live.set(metadata.uid, {
      ...metadata,
      appContainers: spec.containers.map(({ name }) => name),
      containers: all.map(({ container, role }) => ({ name: container.name, role })),
    });
  }
  const occupancy = ({ occupiedBytes }) => occupiedBytes;
  return plan({
    rules,
    gpus,
    occupancy,
    placed: [],
    forgotten: [],
    admitted,
    pods: live,
    published: new Map(),
  });
}

const reportOf = (books) => ({
  status: buildReport({
    rules: DEFAULT_RULES,
    topology,
    reserved,
    gpus: [],
    shares: [],
    pins: [],
    pods: new Map(),
    ...books,
  }),
});

describe('the plugin and the monitor', () => {
  it('agree on whether a pod fits, however far the report lags', () => {
    const outcomes = new Set();
    fc.assert(
      fc.property(scene, fc.nat(), ({ rules, gpus, wishes }, lag) => {
        const pods = wishes.map((each, index) => podOf(each, index, rules));
        const [earlier, last] = [pods.slice(0, -1), pods.at(-1)];
        const shares = pluginPlan(earlier.slice(0, lag % pods.length), gpus, rules).placed;
        const info = nodeInfoOf({ report: reportOf({ rules, gpus, shares }), pods: earlier });
        const { fits } = judge(clusterPodSchema.parse(last), forecastNode(info.report, info.pods.values()));
        assert.equal(fits, !pluginPlan(pods, gpus, rules).refused.has(last.metadata.uid));
        outcomes.add(fits);
      }),
      { numRuns: 500 },
    );
    assert.equal(outcomes.size, 2);
  });

  it('agree that sound books have no anomaly, wherever CPUs are pinned', () => {
    fc.assert(
      fc.property(
        scene,
        fc.shuffledSubarray([...Array(16).keys()], { maxLength: 15 }),
        ({ rules, gpus, wishes }, cpus) => {
          const all = wishes.map((each, index) => podOf(each, index, rules));
          const shares = pluginPlan(all, gpus, rules).placed;
          const pods = all
            .filter(({ metadata }) => shares.some(({ uid }) => uid === metadata.uid))
            .map((pod) => ({ ...pod, status: { phase: 'Running' } }));
          const pins = shares.map(({ uid }, index) => ({
            ...{ podUid: uid, container: 'app-0', numaExclusive: false, numaNodes: CpuSet.EMPTY },
            cpus: CpuSet.of(cpus.filter((_, place) => place % shares.length === index)),
          }));
          const report = reportOf({ rules, gpus, shares, pins });
          assert.deepEqual(findAnomalies(nodeInfoOf({ node: nodeObject('a'), report, pods })), []);
          assert.deepEqual(
            reportOf({ rules, gpus, shares: shares.toReversed(), pins: pins.toReversed() }),
            report,
          );
        },
      ),
    );
  });

  it("agree on a pinned pod's CPUs and memory in each zone, counting an init container's once", () => {
    const asking = (name, memory) => ({ name, resources: { requests: { memory } } });
    const pod = podObject('db', undefined, {
      metadata: { uid: 'u' },
      initContainers: [asking('init', '3Gi')],
      containers: [asking('main', '4Gi')],
    });
    const pinOf = (container, cpus, nodes) => ({
      podUid: 'u',
      container,
      cpus: CpuSet.parse(cpus),
      numaNodes: CpuSet.parse(nodes),
      numaExclusive: true,
    });
    const pins = [pinOf('init', '0-1', '0'), pinOf('main', '0-9', '0-1')];
    const { zones } = reportOf({ pins, pods: new Map([['u', podSchema.parse(pod)]]) }).status;
    const held = (cpus, cpu, memory) => [
      { consumer: 'shop/db/u', cpus, numaExclusive: true, requests: { cpu, memory } },
    ];
    assert.deepEqual(
      zones.map(({ allocations }) => allocations),
      [held('0-7', '8', '3Gi'), held('8-9', '2', '2Gi')],
    );
    // Zone 0 is all pinned, so the system's CPU lies in zone 1.
    assert.deepEqual(
      zones.map(({ allocatable }) => allocatable),
      [
        { cpu: '8', memory: '31Gi' },
        { cpu: '7', memory: '31Gi' },
      ],
    );
  });
});
