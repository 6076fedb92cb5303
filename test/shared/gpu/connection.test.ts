import assert from 'node:assert/strict';
import fc from 'fast-check';
import { cheapestSets, compareCosts, connectionCost } from '../../../shared/gpu/connection.ts';
import { fitContainers } from '../../../shared/gpu/placement.ts';

const NAMES = 'ABCDEFGHIJKLMNOP';

/** `nvLinks` and `pcie` are by pair, as in `{ AB: 2 }`. `numa` has a digit for each GPU. */
function machine(count, { nvLinks = {}, pcie = {}, numa = '' } = {}) {
  const names = [...NAMES.slice(0, count)];
  const peer = (pair) => ({ nvLinks: nvLinks[pair] ?? 0, pcieDistance: pcie[pair] ?? null });
  return names.map((uuid, index) => ({
    uuid,
    memoryBytes: 2 ** 34,
    numaNode: numa[index],
    peers: new Map(names.map((other) => [other, peer([uuid, other].sort().join(''))])),
  }));
}

function choose(count, gpus, taken = '') {
  const others = [...taken].map((uuid) => [{ role: 'app', grants: [{ uuid, core: 1, memoryBytes: 1 }] }]);
  const [container] = fitContainers(
    [{ name: 'c', role: 'app', request: { kind: 'whole', count, memoryBytes: 0 } }],
    gpus,
    others,
  );
  return container.grants.map(({ uuid }) => uuid).join('');
}

describe('the choice of several whole GPUs', () => {
  it('goes by NVLink, then PCIe, then NUMA', () => {
    const numa = '012343';
    const pcie = { BD: 10, AB: 30 };
    assert.equal(choose(2, machine(6, { numa })), 'DF');
    assert.equal(choose(2, machine(6, { numa, pcie })), 'BD');
    assert.equal(choose(2, machine(6, { numa, pcie, nvLinks: { CE: 2, AF: 1 } })), 'CE');
  });

  it('prefers a set in which every pair is linked to one with more links in all', () => {
    assert.equal(choose(3, machine(6, { nvLinks: { AB: 6, BC: 6, DE: 1, EF: 1, DF: 1 } })), 'DEF');
  });

  it('takes whole bridged pairs, and passes over one that has an allocation', () => {
    const bridged = machine(8, { nvLinks: { AE: 12, BF: 12, CG: 12, DH: 12 } });
    assert.equal(choose(4, bridged, 'AC'), 'BDFH');
  });

  it('breaks up no pair for a single GPU while a lone one is free', () => {
    assert.equal(choose(1, machine(4, { nvLinks: { AB: 12, CD: 12 } }), 'C'), 'D');
    assert.equal(choose(1, machine(3, { pcie: { AB: 10, AC: 50, BC: 50 } })), 'C');
  });

  it('finds the linked half of sixteen GPUs', () => {
    const half = [...'BDFHJLNP'];
    const nvLinks = Object.fromEntries(half.flatMap((a) => half.map((b) => [a + b, 6])));
    assert.equal(choose(8, machine(16, { nvLinks })), half.join(''));
  });

  it('is the best of all sets, on any machine of up to nine GPUs', () => {
    const pairs = [...NAMES.slice(0, 9)].flatMap((a, index) =>
      [...NAMES.slice(index + 1, 9)].map((b) => a + b),
    );
    const byPair = (value) => fc.record(Object.fromEntries(pairs.map((pair) => [pair, value])));
    const wiring = fc.record({ nvLinks: byPair(fc.nat(2)), pcie: byPair(fc.constantFrom(10, 30, 50)) });
    const property = fc.property(wiring, fc.integer({ min: 1, max: 9 }), (wires, size) => {
      const gpus = machine(9, wires);
      const cost = (set) => connectionCost(set, gpus);
      const [best] = cheapestSets(gpus, size, cost);
      for (let mask = 0; mask < 2 ** 9; mask++) {
        const set = gpus.filter((_, index) => mask & (1 << index));
        if (set.length === size) assert.ok(compareCosts(cost(best), cost(set)) <= 0);
      }
    });
    fc.assert(property, { seed: 20261225, numRuns: 50 });
  });
});
