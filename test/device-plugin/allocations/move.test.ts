import assert from 'node:assert/strict';
import fc from 'fast-check';
import { containerKey } from '../../../device-plugin/allocations/observation.ts';
import { plan } from '../../../device-plugin/allocations/plan.ts';
import { groupByPod, ownerOf, podGrantsOf } from '../../../device-plugin/model/allocation.ts';
import { gpuLoad } from '../../../shared/gpu/load.ts';
import { UNIT } from '../gpu-pod.ts';
import { plannedNode } from './planned-node.ts';

const request = fc.oneof(
  { weight: 5, arbitrary: fc.record({ core: fc.integer({ min: 5, max: 70 }), memory: fc.constant(6) }) },
  { weight: 1, arbitrary: fc.record({ core: fc.constantFrom(100, 200), memory: fc.constant(0) }) },
);
const step = fc.oneof(
  fc.record({ admit: fc.array(request, { minLength: 1, maxLength: 3 }), hasInit: fc.boolean() }),
  ...['toggleFault', 'start', 'start', 'stop', 'end'].map((key) => fc.record({ [key]: fc.nat(20) })),
  fc.record({ crash: fc.constantFrom('before saving', 'before the specs') }),
);
const uuidsOf = ({ grants }) => grants.map(({ uuid }) => uuid);
const keyOf = (allocation) => containerKey(ownerOf(allocation));

describe('moves off failed GPUs', () => {
  it('overbook nothing and move no running container, wherever the agent crashes', () => {
    let moves = 0;
    const property = fc.property(fc.array(step, { minLength: 30, maxLength: 60 }), (steps) => {
      const { seen, admit, pass } = plannedNode(20, 20, 20);
      /** The GPUs that each running container got from its spec. */
      const running = new Map();
      for (const [index, each] of steps.entries()) {
        const pick = (items, n) => items[n % items.length];
        if (each.admit)
          admit(
            `pod-${index}`,
            ...each.admit.map((one, i) => ({ ...one, role: each.hasInit && i === 0 ? 'init' : 'app' })),
          );
        if ('toggleFault' in each) {
          const gpu = pick(seen.gpus, each.toggleFault);
          gpu.fault = gpu.fault ? undefined : 'Xid 79';
        }
        // kubelet does not always ask the agent, so any spec may start a container.
        const starting = pick(seen.saved, each.start);
        if (seen.specs.has(starting?.id) && !running.has(keyOf(starting)))
          running.set(keyOf(starting), seen.specs.get(starting.id));
        running.delete(pick([...running.keys()], each.stop));
        const ending = pick([...seen.pods.keys()], each.end);
        if (ending) seen.pods.set(ending, 'ended');
        seen.activeContainers = new Set(running.keys());
        seen.active = new Set([...running.keys()].map((key) => key.split('/')[0]));

        for (const id of plan(seen).movable) seen.specs.delete(id);
        moves += pass(each.crash)?.moved.length ?? 0;

        for (const [key, gpus] of running)
          assert.deepEqual(uuidsOf(seen.saved.find((saved) => keyOf(saved) === key)), gpus);
        for (const saved of seen.saved.filter(({ id }) => seen.specs.has(id)))
          assert.deepEqual(seen.specs.get(saved.id), uuidsOf(saved));
        for (const { uuid } of seen.gpus) {
          const { core, memoryBytes } = gpuLoad(groupByPod(seen.saved).map(podGrantsOf), uuid);
          assert.ok(core <= 100 && memoryBytes <= 20 * UNIT);
        }
      }
    });
    fc.assert(property, { seed: 15, numRuns: 150 });
    assert.ok(moves > 50, `only ${moves} moves were tried`);
  });

  /** Places a pod, fails its first GPU and stops it. Gives its GPUs after the move. */
  function afterMove(sizes, requests, annotations = {}, prepare = () => {}) {
    const { seen, admit, pass } = plannedNode(...sizes);
    prepare(seen);
    admit('pod', ...requests);
    seen.pods.get('pod').annotations = annotations;
    const [failing] = uuidsOf(pass().allocations[0]);
    seen.gpus.find(({ uuid }) => uuid === failing).fault = 'Xid 79';
    seen.activeContainers = new Set();
    for (const id of plan(seen).movable) seen.specs.delete(id);
    return pass().allocations.map((each) => uuidsOf(each).map((uuid) => Number(uuid.at(-1))));
  }

  it('replace one of several whole GPUs', () => {
    assert.deepEqual(afterMove([20, 20, 20], [{ core: 200, memory: 0 }]), [[1, 2]]);
  });

  it("leave a finished init container until its pod's others stop, so that they share their room again", () => {
    const { seen, admit, pass } = plannedNode(20, 20);
    admit('pod', { core: 70, memory: 4, role: 'init' }, { core: 60, memory: 4 });
    pass();
    seen.gpus[0].fault = 'Xid 79';
    seen.activeContainers = new Set(['pod/c1']);
    assert.deepEqual(plan(seen).movable, []);
    seen.activeContainers.clear();
    for (const id of plan(seen).movable) seen.specs.delete(id);
    assert.deepEqual(pass().allocations.flatMap(uuidsOf), [seen.gpus[1].uuid, seen.gpus[1].uuid]);
  });

  it('let an init container reuse the room of an app container that has moved before it', () => {
    const { seen, admit, pass } = plannedNode(20, 20);
    admit('pod', { core: 80, memory: 4, role: 'init' }, { core: 60, memory: 4 }, { core: 20, memory: 4 });
    pass();
    seen.gpus[0].fault = 'Xid 79';
    for (const running of ['pod/c2', 'pod/c1']) {
      seen.activeContainers = new Set([running]);
      for (const id of plan(seen).movable) seen.specs.delete(id);
      pass();
    }
    assert.deepEqual(seen.saved.flatMap(uuidsOf), Array(3).fill(seen.gpus[1].uuid));
  });

  it('leave a container that has completed', () => {
    const { seen, admit, pass } = plannedNode(20, 20);
    admit('pod', { core: 30, memory: 4 }, { core: 30, memory: 4 });
    const [, second] = pass().allocations;
    seen.gpus[0].fault = 'Xid 79';
    seen.activeContainers = new Set();
    seen.pods.get('pod').completed = ['c0'];
    assert.deepEqual(plan(seen).movable, [second.id]);
  });

  it("keep to the pod's model", () => {
    const gpus = afterMove(
      [20, 20, 20],
      [{ core: 30, memory: 4 }],
      { 'kube-ration.io/gpu-model': 'H100' },
      (seen) => {
        seen.gpus[0].model = seen.gpus[2].model = 'NVIDIA H100';
      },
    );
    assert.deepEqual(gpus, [[2]]);
  });

  it("keep a pod's shares together", () => {
    const shares = [30, 30].map((core) => ({ core, memory: 6 }));
    const annotations = { 'kube-ration.io/gpu-together': 'true', 'kube-ration.io/gpu-placement': 'spread' };
    assert.deepEqual(afterMove([20, 8, 8], shares, annotations), [[0], [0]]);
    assert.deepEqual(afterMove([20, 8, 12], shares, annotations), [[2], [2]]);
  });
});
