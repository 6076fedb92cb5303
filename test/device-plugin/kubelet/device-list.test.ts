import assert from 'node:assert/strict';
import fc from 'fast-check';
import { deviceListOf } from '../../../device-plugin/kubelet/device-list.ts';
import { UNIT } from '../gpu-pod.ts';

/** GPUs of four units each. A capital letter is a faulty one. */
const gpus = (letters) =>
  [...letters].map((letter) => ({
    uuid: letter.toLowerCase(),
    memoryBytes: 4 * UNIT,
    fault: letter < 'a' ? 'Xid 48' : undefined,
  }));
const assigned = (on, ...numbers) => ({ gpus: [...on], ids: numbers.map((number) => `memory-${number}`) });
const numbers = (ids) => [...ids].map((id) => Number(id.split('-')[1])).sort((a, b) => a - b);
const unhealthy = (...args) => numbers(deviceListOf('memory', ...args).unhealthy);

describe('the device list', () => {
  it("loses a faulty GPU's worth: its containers' IDs, then free ones", () => {
    assert.deepEqual(unhealthy(gpus('ab'), [assigned('a', 0, 1)]), []);
    assert.deepEqual(unhealthy(gpus('Ab'), [assigned('a', 0, 1), assigned('b', 7, 5)]), [0, 1, 4, 6]);
  });

  it('loses only one GPU of a container that has two', () => {
    assert.equal(unhealthy(gpus('Ab'), [assigned('ab', 0, 1, 2, 3, 4, 5, 6, 7)]).length, 4);
  });

  it("loses less, rather than a waiting pod's IDs", () => {
    assert.deepEqual(unhealthy(gpus('Ab'), [assigned('b', 0, 1, 2), assigned('', 3, 4, 5)]), [6, 7]);
  });

  it('marks no other free ID unhealthy when one is given back', () => {
    const previous = deviceListOf('memory', gpus('Ab'), [assigned('b', 7)]);
    assert.deepEqual(unhealthy(gpus('Ab'), [], { previous }), numbers(previous.unhealthy));
  });

  for (const restriction of ['Cordoned', 'LeftOut', 'ComputeProhibited'])
    it(`leaves an empty GPU's worth free beside the pods of one that is ${restriction}`, () => {
      const [a, b, c] = gpus('abc');
      const free = (held) => {
        const list = deviceListOf('memory', [{ ...a, restriction }, b, c], [held]);
        return list.ids.length - list.unhealthy.size - held.ids.length;
      };
      assert.deepEqual([free(assigned('a', 0, 1, 2)), free(assigned('ab', 0, 1, 2, 3, 4, 5, 6, 7))], [8, 4]);
    });

  it('keeps listing what a pod holds when the node has shrunk, in place of free IDs', () => {
    const list = deviceListOf('memory', gpus('b'), [assigned('b', 1, 6)]);
    assert.deepEqual([numbers(list.ids), numbers(list.unhealthy)], [[0, 1, 2, 3, 6], [3]]);
  });

  it('has no free ID while the node is closed', () => {
    assert.deepEqual(unhealthy(gpus('a'), [assigned('a', 2)], { closed: true }), [0, 1, 3]);
  });

  it("never marks another pod's ID unhealthy, and otherwise leaves exactly the healthy GPUs' worth", () => {
    const node = fc.tuple(...['aA', 'bB', 'cC'].map((letters) => fc.constantFrom(...letters)));
    const owners = fc.array(fc.constantFrom(undefined, '', 'a', 'b', 'c', 'ab'), {
      maxLength: 14,
      size: 'max',
    });
    const property = fc.property(node, owners, (letters, ownerOfId) => {
      const assignments = ownerOfId.flatMap((on, id) => (on === undefined ? [] : assigned(on, id)));
      const list = deviceListOf('memory', gpus(letters), assignments);
      const healthy = list.ids.filter((id) => !list.unhealthy.has(id));
      const kept = assignments.filter((each) => each.gpus.every((uuid) => letters.includes(uuid)));
      assert.ok(kept.every(({ ids: [id] }) => healthy.includes(id)));
      assert.equal(
        healthy.length,
        Math.max(kept.length, 4 * letters.filter((letter) => letter >= 'a').length),
      );
    });
    fc.assert(property, { seed: 20261225, numRuns: 500 });
  });
});
