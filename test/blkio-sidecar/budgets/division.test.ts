import assert from 'node:assert/strict';
import fc from 'fast-check';
import { divide } from '../../../blkio-sidecar/budgets/division.ts';
import { forAll } from '../../fuzz/fuzz.ts';

const IDLE = { rate: 0n, active: false };
const BUSY = { rate: 'unbounded', active: true };

const amount = fc.oneof(fc.bigInt(2n, 50n), fc.bigInt(2n, 10n ** 6n), fc.bigInt(2n, 2n ** 64n - 2n));
const demand = fc.oneof(fc.constantFrom(IDLE, BUSY), fc.record({ rate: amount, active: fc.boolean() }));
/** Budgets over up to eight consumers, which overlap in any way. */
const budgets = fc.array(
  fc.record({ limit: amount, consumers: fc.uniqueArray(fc.nat(7), { minLength: 1 }) }),
  {
    minLength: 1,
    maxLength: 5,
  },
);
const demands = fc.array(demand, { minLength: 8, maxLength: 8 });

const total = ({ consumers }, shares) => consumers.reduce((sum, each) => sum + shares.get(each), 0n);
/** Whole numbers leave less than one for each consumer. */
const isFull = (budget, shares) => budget.limit - total(budget, shares) < budget.consumers.length;
const among = (limit, ...all) => [...divide([{ limit, consumers: [...all.keys()] }], (i) => all[i]).values()];

describe("a budget's division", () => {
  it('never exceeds any budget', () =>
    forAll(budgets, demands, (all, wanted) => {
      const shares = divide(all, (each) => wanted[each]);
      for (const budget of all) assert.ok(total(budget, shares) <= budget.limit);
      for (const share of shares.values()) assert.ok(share >= 0n);
    }));

  it('leaves nothing over that an active consumer could have', () =>
    forAll(budgets, demands, (all, wanted) => {
      const shares = divide(all, (each) => wanted[each]);
      for (const each of shares.keys()) {
        if (!wanted[each].active) continue;
        assert.ok(all.some((budget) => budget.consumers.includes(each) && isFull(budget, shares)));
      }
    }));

  it('gives a consumer less than its demand only where a full budget gives nobody more', () =>
    forAll(budgets, demands, (all, wanted) => {
      const shares = divide(all, (each) => wanted[each]);
      for (const [each, share] of shares) {
        if (wanted[each].rate !== 'unbounded' && share >= wanted[each].rate) continue;
        const isBottleneck = (budget) =>
          budget.consumers.includes(each) &&
          isFull(budget, shares) &&
          budget.consumers.every((other) => shares.get(other) <= share + BigInt(budget.consumers.length));
        assert.ok(all.some(isBottleneck), `consumer ${each} has ${share}`);
      }
    }));

  it('costs a busy consumer at most 4%, however many are idle', () =>
    forAll(amount, fc.nat(200), (limit, idle) => {
      const [busy] = among(limit, BUSY, ...Array(idle).fill(IDLE));
      assert.ok(busy * 100n >= limit * 96n);
    }));

  it('gives a light consumer its demand, and the busy ones equal parts of the rest', () => {
    assert.deepEqual(among(3000n, BUSY, { rate: 320n, active: true }, BUSY, IDLE), [1300n, 360n, 1300n, 40n]);
  });

  it("passes what a pod's own limit keeps it from taking to the others under the ceiling", () => {
    const all = [
      { limit: 1000n, consumers: ['a1', 'a2', 'b'] },
      { limit: 200n, consumers: ['a1', 'a2'] },
    ];
    assert.deepEqual(Object.fromEntries(divide(all, () => BUSY)), { a1: 100n, a2: 100n, b: 800n });
  });
});
