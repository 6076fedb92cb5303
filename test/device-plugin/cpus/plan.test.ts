import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { CpuState } from '../../../device-plugin/cpus/cpu-state.ts';
import { machineReader, nodesOf } from '../../../device-plugin/cpus/machine.ts';
import { planCpus } from '../../../device-plugin/cpus/plan.ts';
import { Cgroups, CpuSet } from '../../../shared/cgroup/index.ts';
import { forAll } from '../../fuzz/fuzz.ts';
import { useScratch, writeTree } from '../../scratch.ts';
import { NodeTree } from '../../fakes/node-tree.ts';
import { writeMachine } from './machine-tree.ts';

const set = CpuSet.parse;
const container = (cpuCount, nodes = '0', role = 'app') => ({ cpuCount, role, gpuNodes: set(nodes) });
const request = (uid, containers, numaExclusive = false) => ({
  ...{ uid, numaExclusive },
  containers: containers.map((each, index) => ({ name: `c${index}`, ...each })),
});

describe('choosing CPUs', () => {
  const scratch = useScratch();

  async function machineOf(shape, prepare) {
    const tree = new NodeTree(scratch.dir());
    writeMachine(tree.root, shape);
    prepare?.(tree);
    return machineReader(await Cgroups.discover({ procRoot: tree.procRoot }), tree.root)();
  }
  const plan = (machine, requests, saved = new CpuState('exclusive'), more = {}) =>
    planCpus({ machine, requests, reserved: set('0'), gone: new Set(), ...more }, saved);
  /** For each pod, why its request is unmet, or its containers' CPUs. */
  const outcomes = ({ state, unmet }, requests) =>
    requests.map(
      ({ uid }) =>
        unmet.get(uid)?.reason ??
        state
          .ofPod(uid)
          .map(({ cpus }) => cpus)
          .join(' '),
    );

  for (const [what, requests, expected] of [
    ["takes whole cores on the GPU's node", [request('a', [container(4, '1')])], ['4-5,12-13']],
    ['takes an odd thread from a core that is split already', [request('a', [container(3)])], ['1,8-9']],
    ['spreads over the nodes of several GPUs', [request('a', [container(4, '0-1')])], ['1,4,9,12']],
    ['never goes to a far node, nor takes a reserved CPU', [request('a', [container(8)])], ['ExceedsNode']],
    [
      'takes the tightest node for a GPU on none',
      [request('a', [container(2, '')]), request('b', [container(6, '')])],
      ['1,9', '4-6,12-14'],
    ],
    ['spans nodes for a GPU on none only if it must', [request('a', [container(15, '')])], ['1-15']],
    ['treats a node without CPUs as none', [request('a', [container(2, '7')])], ['1,9']],
    [
      "reuses an init container's CPUs, but not a sidecar's",
      [request('a', [container(2, '0', 'sidecar'), container(4, '0', 'init'), container(2), container(2)])],
      ['1,9 2-3,10-11 2,10 3,11'],
    ],
    [
      "pins all of a pod's containers or none",
      [request('a', [container(4), container(4)]), request('b', [container(7)])],
      ['ExceedsNode', '1-3,8-11'],
    ],
    [
      'tells a pod that must wait for another from one that would not fit alone',
      [request('a', [container(2)]), request('b', [container(7)]), request('c', [container(8)], true)],
      ['1,9', 'TooFewCpus', 'ExceedsNode'],
    ],
    [
      "pins 64 of a pod's containers, and refuses more beside a pod that is pinned as usual",
      [
        ...[64, 65, 640].map((count) => request(`${count}`, Array(count).fill(container(1, '0', 'init')))),
        request('b', [container(2)]),
      ],
      [Array(64).fill('8').join(' '), 'TooManyContainers', 'TooManyContainers', '1,9'],
    ],
    [
      'keeps other pods off the node of a numa-exclusive one',
      [
        request('a', [container(2), container(2)], true),
        request('b', [container(2)]),
        request('c', [container(2, '')]),
      ],
      ['1,9 2,10', 'NumaNodeTaken', '4,12'],
    ],
    [
      'has a numa-exclusive pod wait for an empty node',
      [request('a', [container(2)]), request('b', [container(2)], true)],
      ['1,9', 'NumaNodeTaken'],
    ],
  ]) {
    it(what, async () => assert.deepEqual(outcomes(plan(await machineOf(), requests), requests), expected));
  }

  it('grows and shrinks a pin in place, and keeps it when there is no room to grow', async () => {
    const machine = await machineOf();
    let state;
    const found = [2, 3, 5, 8, 2, 0].map((cpuCount) => {
      ({ state } = plan(machine, [request('a', [container(cpuCount)])], state));
      return String(state.pinnedCpus);
    });
    assert.deepEqual(found, ['1,9', '1,8-9', '1-2,8-10', '1-2,8-10', '1,9', '']);
  });

  it('replaces a CPU that goes offline, before any pod that waits', async () => {
    const requests = [request('waiting', [container(2)]), request('a', [container(4)])];
    const { state } = plan(await machineOf(), requests.slice(1));
    const after = plan(await machineOf({ offline: [9, 11] }), requests, state);
    assert.deepEqual(outcomes(after, requests), ['TooFewCpus', '1-3,10']);
    assert.match(after.revoked[0].message, /"c0" has lost CPU 9,/);
  });

  it('keeps to what kubepods may use, and reads a kernel without NUMA as one node', async () => {
    const machine = await machineOf({}, (tree) => {
      rmSync(join(tree.sysRoot, 'devices/system/node'), { recursive: true });
      writeTree(tree.ioDir('/kubepods.slice'), { 'cpuset.cpus.effective': '2-5\n' });
    });
    assert.deepEqual([machine.cpus, machine.mems, ...machine.nodes.map(({ cpus }) => cpus)].map(String), [
      '2-5',
      '0',
      '2-5',
    ]);
  });

  it('keeps every rule through any history of pods, edits and offline CPUs, on any machine', async function () {
    this.timeout(120_000);
    const count = (max) => fc.integer({ min: 1, max });
    const shapes = fc.sample(
      fc.record({ nodes: count(4), cores: count(5), threads: fc.constantFrom(1, 2, 4) }),
      { seed: 6, numRuns: 12 },
    );
    const pairs = await Promise.all(
      shapes.map((shape) => Promise.all([machineOf(shape), machineOf({ ...shape, offline: [1, 2, 7] })])),
    );
    const members = fc.array(
      fc.tuple(fc.constantFrom('', '0', '1', '2', '0-1'), fc.constantFrom('init', 'sidecar', 'app')),
      { minLength: 1, maxLength: 3 },
    );
    const step = fc.record({
      pod: fc.nat(4),
      cpuCount: fc.option(fc.nat(6), { freq: 4 }),
      alone: fc.nat(4),
      degraded: fc.nat(5),
    });
    const history = fc.array(step, { minLength: 5, maxLength: 25, size: 'max' });
    let pinned = 0;

    await forAll(
      fc.nat(11),
      fc.array(members, { minLength: 5, maxLength: 5 }),
      history,
      (which, pods, steps) => {
        const requests = new Map();
        let before = new CpuState('exclusive');
        for (const { pod, cpuCount, alone, degraded } of steps) {
          const [uid, machine] = [`pod-${pod}`, pairs[which][Number(degraded === 0)]];
          const inOrder = pods[pod].toSorted((a, b) => (a[1] === 'app') - (b[1] === 'app'));
          if (cpuCount === null) requests.delete(uid);
          else
            requests.set(
              uid,
              request(
                uid,
                inOrder.map(([nodes, role]) => container(cpuCount, nodes, role)),
                alone === 0,
              ),
            );
          const { state, unmet } = plan(machine, [...requests.values()], before, {
            gone: new Set(cpuCount === null ? [uid] : []),
          });

          assert.ok(state.defaultCpus.has(0));
          assert.deepEqual(state.defaultCpus.with(state.pinnedCpus), machine.cpus);
          const pins = state.pins.map((pin) => {
            const { containers } = requests.get(pin.podUid);
            const place = containers.findIndex(({ name }) => name === pin.container);
            return { ...pin, ...containers[place], place };
          });
          for (const pin of pins) {
            pinned++;
            assert.ok(!pin.cpus.overlaps(state.defaultCpus) && pin.cpus.size <= pin.cpuCount);
            assert.ok(pin.numaNodes.contains(nodesOf(machine, pin.cpus)));
            if (nodesOf(machine, pairs[which][1].cpus).contains(pin.gpuNodes) && !pin.gpuNodes.isEmpty)
              assert.deepEqual(pin.numaNodes, pin.gpuNodes);
            const old = before.get(pin.podUid, pin.container)?.cpus.within(machine.cpus) ?? CpuSet.EMPTY;
            assert.ok(pin.cpus.contains(old) || old.contains(pin.cpus), 'a pin has moved');
            for (const other of pins.filter((each) => each !== pin)) {
              const isOwn = other.podUid === pin.podUid;
              const takeTurns = isOwn && (pin.place < other.place ? pin : other).role === 'init';
              assert.ok(takeTurns || !pin.cpus.overlaps(other.cpus), 'a CPU is allocated twice');
              assert.ok(isOwn || !pin.numaExclusive || !pin.numaNodes.overlaps(other.numaNodes));
            }
          }
          for (const { uid, containers } of [...requests.values()].filter(({ uid }) => !unmet.has(uid)))
            for (const { name, cpuCount } of containers)
              assert.equal(state.get(uid, name)?.cpus.size ?? 0, cpuCount);
          before = state;
        }
      },
    );
    assert.ok(pinned > 1000);
  });
});
