import assert from 'node:assert/strict';
import fc from 'fast-check';
import { offerOf } from '../../../device-plugin/kubelet/device-list.ts';
import { UNIT } from '../gpu-pod.ts';

/** GPUs of four units each. A capital letter is a faulty one. */
const gpus = (letters) =>
  [...letters].map((letter) => ({
    uuid: letter.toLowerCase(),
    memoryBytes: 4 * UNIT,
    fault: letter < 'a' ? 'Xid 48' : undefined,
  }));
const holder = (on, ...numbers) => ({ gpus: [...on], ids: numbers.map((number) => `memory-${number}`) });
const numbers = (ids) => [...ids].map((id) => Number(id.split('-')[1])).sort((a, b) => a - b);
const withdrawn = (...args) => numbers(offerOf('memory', ...args).withdrawn);

describe('what is offered to kubelet', () => {
  it("loses a faulty GPU's worth: its tenants' IDs, then free ones", () => {
    assert.deepEqual(withdrawn(gpus('ab'), [holder('a', 0, 1)]), []);
    assert.deepEqual(withdrawn(gpus('Ab'), [holder('a', 0, 1), holder('b', 7, 5)]), [0, 1, 4, 6]);
  });

  it('loses only one GPU of a container that has two', () => {
    assert.equal(withdrawn(gpus('Ab'), [holder('ab', 0, 1, 2, 3, 4, 5, 6, 7)]).length, 4);
  });

  it("loses less, rather than a waiting pod's IDs", () => {
    assert.deepEqual(withdrawn(gpus('Ab'), [holder('b', 0, 1, 2), holder('', 3, 4, 5)]), [6, 7]);
  });

  it('withdraws no other free ID when one is given back', () => {
    const previous = offerOf('memory', gpus('Ab'), [holder('b', 7)]);
    assert.deepEqual(withdrawn(gpus('Ab'), [], { previous }), numbers(previous.withdrawn));
  });

  it('keeps listing what a pod holds when the node has shrunk, in place of free IDs', () => {
    const offer = offerOf('memory', gpus('b'), [holder('b', 1, 6)]);
    assert.deepEqual([numbers(offer.ids), numbers(offer.withdrawn)], [[0, 1, 2, 3, 6], [3]]);
  });

  it('has no free ID while the node is closed', () => {
    assert.deepEqual(withdrawn(gpus('a'), [holder('a', 2)], { closed: true }), [0, 1, 3]);
  });

  it("never withdraws another pod's ID, and otherwise leaves exactly the healthy GPUs' worth", () => {
    const node = fc.tuple(...['aA', 'bB', 'cC'].map((letters) => fc.constantFrom(...letters)));
    const owners = fc.array(fc.constantFrom(undefined, '', 'a', 'b', 'c', 'ab'), {
      maxLength: 14,
      size: 'max',
    });
    const property = fc.property(node, owners, (letters, ownerOfId) => {
      const holders = ownerOfId.flatMap((on, id) => (on === undefined ? [] : holder(on, id)));
      const offer = offerOf('memory', gpus(letters), holders);
      const healthy = offer.ids.filter((id) => !offer.withdrawn.has(id));
      const spared = holders.filter((each) => each.gpus.every((uuid) => letters.includes(uuid)));
      assert.ok(spared.every(({ ids: [id] }) => healthy.includes(id)));
      assert.equal(
        healthy.length,
        Math.max(spared.length, 4 * letters.filter((letter) => letter >= 'a').length),
      );
    });
    fc.assert(property, { seed: 20261225, numRuns: 500 });
  });
});
