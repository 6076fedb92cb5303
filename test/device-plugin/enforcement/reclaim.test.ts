import assert from 'node:assert/strict';
import fc from 'fast-check';
import { planReclaim } from '../../../device-plugin/enforcement/reclaim.ts';
import { MIB } from '../gpu-pod.ts';

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/**
 * `shares` has `[share, ...processes]` in MiB by pod. A negative process bypasses the stand-in. Every pod is
 * offered as an offender. Gives the processes to end, as `[pod, MiB]`.
 */
function ended(roomMib, shares, allocated = {}) {
  const offenders = Object.entries(shares).map(([podUid, [share, ...held]]) => {
    const processes = held.map((mib, pid) => ({ pid, memoryBytes: Math.abs(mib) * MIB }));
    const bypassing = processes.filter(({ pid }) => held[pid] < 0);
    return { share: { podUid, memoryBytes: share * MIB }, use: { processes, bypassing } };
  });
  const pods = offenders.map(({ share: { podUid: uid, memoryBytes }, use }) => ({
    uid,
    allocatedBytes: uid in allocated ? allocated[uid] * MIB : memoryBytes,
    usedBytes: sum(use.processes.map((each) => each.memoryBytes)),
  }));
  return planReclaim(pods, roomMib * MIB, offenders).map(({ offender, process }) => [
    offender.share.podUid,
    process.memoryBytes / MIB,
  ]);
}

describe('taking back overused GPU memory', () => {
  it("begins with the first MiB of a neighbour's allocation", () => {
    assert.deepEqual(ended(10_000, { greedy: [1000, 6000], calm: [4000, 100] }), []);
    assert.deepEqual(ended(10_000, { greedy: [1000, 6001], calm: [4000, 100] }), [['greedy', 6001]]);
  });

  it('allows 2 GiB of overhead under the stand-in, and 768 MiB to a process that bypasses it', () => {
    const killsAt = (mib) => ended(5000, { a: [1000, mib], calm: [4000] }).length;
    assert.deepEqual([3048, 3049, -1768, -1769].map(killsAt), [0, 1, 0, 1]);
  });

  it('spares overuse where no neighbour is owed anything, however full the GPU is', () => {
    assert.deepEqual(ended(5000, { greedy: [1000, 9000] }), []);
    assert.deepEqual(ended(5000, { greedy: [1000, 6000], calm: [4000, 4000] }), []);
  });

  it("spares a container that takes only from its own pod's allocation", () => {
    assert.deepEqual(ended(5000, { a: [1000, 4000], b: [4000] }, { a: 4000 }), []);
  });

  it('takes from the container that is furthest above its share, and no more than it must', () => {
    const shares = { some: [1000, -3000], most: [500, -2900], calm: [5000] };
    assert.deepEqual(ended(10_000, shares), [['most', 2900]]);
    assert.deepEqual(ended(7000, shares), [
      ['most', 2900],
      ['some', 3000],
    ]);
  });

  it('ends processes that bypass the stand-in before a larger one that does not, all in one go', () => {
    assert.deepEqual(ended(10_000, { greedy: [4000, 4000, -1500, -1400, -1300], calm: [6000] }), [
      ['greedy', 1500],
      ['greedy', 1400],
    ]);
  });

  it('never ends a container within its share and the overhead, and otherwise stops only when all fit', () => {
    const size = fc.integer({ min: 1, max: 4000 });
    const process = fc.tuple(size, fc.constantFrom(1, -1)).map(([mib, sign]) => mib * sign);
    const tenant = fc
      .tuple(size, fc.array(process, { maxLength: 4 }))
      .map(([share, held]) => [share, ...held]);
    const total = (held) => sum(held.map(Math.abs));
    const overhead = (held) =>
      held.some((mib) => mib < 0) ? sum(held.map((mib) => Math.min(Math.abs(mib), 768))) : Infinity;
    const isWithin = (share, held) => total(held) <= share + Math.min(2048, overhead(held));
    let kills = 0;
    const property = (room, list) => {
      const left = list.map(([share, ...held]) => ({ share, held }));
      const fits = () =>
        sum(left.map(({ share, held }) => Math.max(0, share - total(held)))) <=
        Math.max(0, room - total(left.flatMap(({ held }) => held)));
      for (const [index, mib] of ended(room, { ...list })) {
        const { share, held } = left[index];
        assert.ok(!isWithin(share, held) && !fits());
        held.splice(held.indexOf(held.includes(-mib) ? -mib : mib), 1);
        kills++;
      }
      assert.ok(fits() || left.every(({ share, held }) => isWithin(share, held)));
    };
    fc.assert(fc.property(fc.nat(20_000), fc.array(tenant, { maxLength: 4 }), property), {
      seed: 12,
      numRuns: 500,
    });
    assert.ok(kills > 50);
  });
});
