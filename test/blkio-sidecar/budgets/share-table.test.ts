import assert from 'node:assert/strict';
import { ShareTable } from '../../../blkio-sidecar/budgets/share-table.ts';

const MI = 2 ** 20;
const STEP_MS = 250;

/**
 * Cgroups under one write-bps, with a clock of their own. Each does what it wants, up to its share, in whole
 * requests. `run` gives what each wrote a second, in MiB, and how often the shares moved.
 */
async function simulate(limitMib, count, requestBytes = 4096) {
  const cgroups = Array.from({ length: count }, (_, i) => ({ hierarchy: { version: 2 }, dir: `${i}` }));
  const written = cgroups.map(() => 0);
  const counted = (dir) => written[dir] - (written[dir] % requestBytes);
  const fs = { read: async (dir, file) => (file === 'io.stat' ? `7:1 wbytes=${counted(dir)}\n` : '') };
  const limit = BigInt(limitMib * MI);
  const pod = { uid: 'u', targets: { cgroups, users: cgroups.map(({ dir }) => dir) } };
  const budget = { key: 'write-bps', limit, parts: [{ pod, device: '7:1', limit }], incomplete: false };
  const table = new ShareTable([budget], fs, { bps: BigInt(MI), iops: 100n });
  let nowMs = 0;
  await table.start([], nowMs);
  const shares = () => table.sharesOf('u').map(({ value }) => Number(value) / MI);

  async function run(seconds, wantsMib) {
    const before = [...written];
    let moves = 0;
    for (const end = nowMs + seconds * 1000; nowMs < end;) {
      for (const [i, share] of shares().entries())
        written[i] += (Math.min(share, wantsMib(i, nowMs) ?? 0) * MI * STEP_MS) / 1000;
      moves += (await table.rebalance((nowMs += STEP_MS))).size;
    }
    return { rates: written.map((bytes, i) => (bytes - before[i]) / MI / seconds), moves };
  }
  return { run, shares };
}

const wanting =
  (...mib) =>
  (i) =>
    mib[i];
const within = (value, least, most) => assert.ok(value >= least && value <= most, `${value}`);

describe('shares follow demand', () => {
  it('starts with equal parts, and moves nothing while nobody does IO', async () => {
    const { run, shares } = await simulate(100, 4);
    assert.equal((await run(100, wanting())).moves, 0);
    assert.deepEqual(shares(), [25, 25, 25, 25]);
  });

  it('gives the only busy one 96% at the first sample, and then stays still, through its pauses too', async () => {
    const { run, shares } = await simulate(100, 3);
    await run(0.25, wanting(Infinity));
    assert.deepEqual(shares(), [96, 2, 2]);
    const { moves } = await run(400, (i, nowMs) => (i === 0 && nowMs % 100_000 < 10_000 ? Infinity : 0));
    assert.equal(moves, 0);
  });

  it('gives the rest to one that does IO in bursts, which never fill its share', async () => {
    const { run, shares } = await simulate(100, 2);
    await run(0.25, wanting(5));
    assert.deepEqual(shares(), [96, 4]);
  });

  it('gives one that wakes its half after two samples, and hands that back when it stops', async () => {
    const { run, shares } = await simulate(1000, 2);
    await run(5, wanting(Infinity));
    await run(0.5, wanting(Infinity, Infinity));
    assert.deepEqual(shares(), [500, 500]);
    await run(6, wanting(Infinity));
    within(shares()[0], 930, 960);
  });

  it('counts what is done below the floor against the budget, and leaves a light user its rate', async () => {
    const { run } = await simulate(8, 4);
    const load = wanting(Infinity, 0.5, 0.5, 0.5);
    await run(5, load);
    const { rates, moves } = await run(60, load);
    assert.deepEqual([rates.slice(1), moves], [[0.5, 0.5, 0.5], 0]);
    within(rates[0], 5.5, 6.5);
  });

  it('stays fair and still when a request takes longer than a sample', async () => {
    const { run } = await simulate(8, 4, MI);
    await run(10, () => Infinity);
    const { rates, moves } = await run(60, () => Infinity);
    for (const rate of rates) within(rate, 1.9, 2.1);
    assert.equal(moves, 0);
  });
});
