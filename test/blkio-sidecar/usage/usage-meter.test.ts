import assert from 'node:assert/strict';
import { UsageMeter } from '../../../blkio-sidecar/usage/usage-meter.ts';

const MI = 2 ** 20;
const BELOW = { thin: ['pool', 'sda'], pool: ['sda'], lv: ['sda'], mirror: ['sda', 'sdb'] };
const stack = { below: async (device) => BELOW[device] ?? [] };

/** Gives a function from the kernel's `{ device: [MiB written, writes] }` to the meter's. */
function metered() {
  const meter = new UsageMeter();
  return async (devices) => {
    const counts = Object.entries(devices).map(([device, [mib, writes]]) => [
      device,
      { readBytes: 0, reads: 0, writeBytes: mib * MI, writes },
    ]);
    const totals = await meter.update(new Map([['pod', new Map(counts)]]), stack);
    return Object.fromEntries(
      [...totals].map(([device, each]) => [device, [each.writeBytes / MI, each.writes]]),
    );
  };
}

describe('UsageMeter', () => {
  for (const [name, kernel, expected] of [
    ['a logical volume', { sda: [8, 8], lv: [8, 8] }, { lv: [8, 8] }],
    ['several layers', { sda: [8, 8], pool: [8, 8], thin: [8, 8] }, { thin: [8, 8] }],
    ['a layer that counts nothing', { sda: [8, 8], thin: [8, 8] }, { thin: [8, 8] }],
    ['a mirror', { mirror: [8, 8], sda: [8, 8], sdb: [8, 8] }, { mirror: [8, 8] }],
    ['a disk that splits requests', { lv: [8, 8], sda: [8, 32] }, { lv: [8, 8] }],
    [
      'a volume beside a partition that the pod uses too',
      { lv: [8, 8], sda: [11, 11] },
      { lv: [8, 8], sda: [3, 3] },
    ],
  ]) {
    it(`counts a request once through ${name}`, async () =>
      assert.deepEqual(await metered()(kernel), expected));
  }

  it('does not count on the disk what reaches it after the sample that saw it above', async () => {
    const update = metered();
    await update({ lv: [8, 8], sda: [5, 5] });
    await update({ lv: [8, 8], sda: [5, 5] });
    assert.deepEqual(await update({ lv: [8, 8], sda: [8, 8] }), { lv: [8, 8] });
  });

  it("soon counts the disk's own IO again after IO that was never charged to it, as under dm-crypt", async () => {
    const update = metered();
    await update({ lv: [5000, 5000] });
    assert.deepEqual((await update({ lv: [5000, 5000], sda: [100, 2000] })).sda, [36, 976]);
  });

  it('never falls when the kernel starts again from 0', async () => {
    const update = metered();
    await update({ sda: [8, 8] });
    assert.deepEqual(await update({ sda: [1, 1] }), { sda: [8, 8] });
    assert.deepEqual(await update({ sda: [3, 3] }), { sda: [10, 10] });
  });
});
