import assert from 'node:assert/strict';
import { eventually } from '../eventually.ts';
import { fio } from './fio.ts';

const MI = 2 ** 20;
export const BUDGET = 8 * MI;
const FLOOR = MI;
const WRITE = { rw: 'write', bs: '256k', invalidate: 0 };

/**
 * Has `writers`, which are `[pod, container]`, write to a raw volume that has a budget of `BUDGET` between them.
 * A slow machine only adds time, so this asks that the budget's worth took long enough, and that shares moved.
 */
export async function checkBudget(lab, { volume, path, writers, shareOf }) {
  const write = ([pod, container], mib) =>
    fio(lab, pod, container, { ...WRITE, filename: path, size: mib * MI });
  const shares = async () => (await Promise.all(writers.map(shareOf))).map((share) => share / BUDGET);
  await eventually(async () => assert.ok((await shares()).every((share) => share < 1)), lab.patience);

  // Whichever of them works alone gets nearly all, and the others are left at the floor.
  for (const index of [0, 1]) {
    await eventually(async () => {
      await write(writers[index], 12);
      const now = await shares();
      assert.ok(now[index] >= 0.9 && now[index] < 1, `the shares are ${now}`);
      assert.deepEqual(now.toSpliced(index, 1), Array(now.length - 1).fill(FLOOR / BUDGET));
    }, lab.patience);
  }

  const uptime = async () => parseFloat(await lab.run(['cat', '/proc/uptime']));
  const start = await uptime();
  const jobs = await Promise.all(writers.map((writer) => write(writer, 32 / writers.length)));
  const seconds = (await uptime()) - start;
  assert.equal(
    jobs.reduce((sum, job) => sum + job.write.io_bytes, 0),
    32 * MI,
  );
  assert.ok(seconds >= (0.85 * 32 * MI) / BUDGET, `32 MiB reached ${volume.device} in ${seconds} s`);
}

/** The same, with the budget as a class's ceiling for that time. */
export async function checkCeiling(lab, { storageClass, ...options }) {
  await lab.annotate(storageClass, { 'kube-ration.io/max-write-bps': String(BUDGET) });
  await checkBudget(lab, options);
  await lab.annotate(storageClass, { 'kube-ration.io/max-write-bps': null });
}
