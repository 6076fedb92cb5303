import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { useScratch } from '../../scratch.ts';
import { diskNode } from './disk-node.ts';

const STEP_MS = 5000;
const stated = (iops) => ({ 'read-iops': BigInt(iops), 'read-bps': 200_000_000n });

describe('a capacity that is too high', () => {
  const scratch = useScratch();
  let node, sidecar, db, totals;
  const reserve = (iops) => sidecar.results(db, { 'read-iops': 10 }, { capacity: stated(iops) });
  const reason = () => sidecar.status()[0].reason;

  /** The disk completes `iops` reads a second, each after `ms`. */
  async function load({ seconds, iops, ms, bytes = 4096, busy = 1 }) {
    for (let step = 0; step < (1000 * seconds) / STEP_MS; step++) {
      const reads = (iops * STEP_MS) / 1000;
      totals = [reads, (reads * bytes) / 512, reads * ms, busy * STEP_MS].map((more, i) => totals[i] + more);
      const [operations, sectors, waited, busyMs] = totals.map((each) => Math.round(each) % 2 ** 32);
      writeFileSync(
        join(node.disks.sda, 'stat'),
        `  ${operations}  0 ${sectors} ${waited} 0 0 0 0 0 ${busyMs} 0\n`,
      );
      node.nowMs += STEP_MS;
      await sidecar.poll();
    }
  }

  beforeEach(async () => {
    node = diskNode(scratch);
    [sidecar, db, totals] = [await node.start(), node.pod(), [0, 0, 0, 0]];
  });

  it('is reported to the pod once, until it is corrected', async () => {
    await reserve(800);
    await load({ seconds: 15, iops: 400, ms: 160 });
    await load({ seconds: 15, iops: 380, ms: 168 });
    const [{ condition }] = await reserve(800);
    assert.equal(condition.reason, 'CapacityTooHigh');
    assert.match(condition.message, /^disk 8:0 was saturated at 50% of its stated capacity/);
    assert.deepEqual(sidecar.changed, [db.uid]);
    assert.equal((await reserve(400))[0].condition, undefined);
  });

  it('is remembered for ten minutes after the load', async () => {
    await reserve(800);
    await load({ seconds: 15, iops: 400, ms: 160 });
    node.nowMs += 585_000;
    await load({ seconds: 10, iops: 0, ms: 0, busy: 0 });
    assert.equal(reason(), 'CapacityTooHigh');
    await load({ seconds: 10, iops: 0, ms: 0, busy: 0 });
    assert.equal(reason(), 'Applied');
  });

  it('is found on a fast disk, from its latency when it was quiet', async () => {
    await reserve(6000);
    await load({ seconds: 5, iops: 100, ms: 0.6, busy: 0.06 });
    await load({ seconds: 15, iops: 3000, ms: 21 });
    assert.equal(reason(), 'CapacityTooHigh');
  });

  for (const [what, iops, message] of [
    ['it is a tenth too high', 364, /at 91% .* `ration calibrate`$/],
    ['a journal fills what io.cost leaves', 400, /at 100% .* journal; lower its disk-KEY/],
  ]) {
    it(`is found if ${what}`, async () => {
      await reserve(400);
      await load({ seconds: 15, iops, ms: 160 });
      assert.match(sidecar.status()[0].message, message);
    });
  }

  for (const [what, iops, ...loads] of [
    ['a disk that does what is stated, with a long queue', 400, { iops: 380, ms: 160 }],
    ['large reads that use up its bytes', 3000, { iops: 171, ms: 300, bytes: 2 ** 20 }],
    ['one slow request at a time', 5000, { iops: 10, ms: 100 }],
    ['a deep queue on a fast disk', 250_000, { iops: 20_000, ms: 1, bytes: 512 }],
    ['a distant disk', 5000, { iops: 125, ms: 8 }, { iops: 2000, ms: 8 }],
    ['a disk that does more than is stated, with no queue', 400, { iops: 600, ms: 2 }],
    ['bursts', 400, { iops: 120, ms: 80, busy: 0.3 }],
    [
      'a stall of ten seconds',
      400,
      { iops: 380, ms: 3 },
      { iops: 40, ms: 1600, seconds: 10 },
      { iops: 380, ms: 3 },
    ],
  ]) {
    it(`is not seen in ${what}`, async () => {
      await reserve(iops);
      for (const each of loads) await load({ seconds: 20, ...each });
      assert.equal(reason(), 'Applied');
    });
  }
});
