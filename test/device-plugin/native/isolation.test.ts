import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { chmodSync, mkdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cachedCc } from '../../cc.ts';
import { eventually } from '../../eventually.ts';
import { exitOf, run } from '../../lab/command.ts';
import { useScratch } from '../../scratch.ts';
import { useTenant } from '../enforcement/tenant.ts';
import { describeBuilds } from './builds.ts';
import { assertPaced, CORE, SWITCH_MS, WORK_MS } from './pace.ts';
import { ROUTES } from './ways.ts';

const PAGE_BYTES = 4096;
const noise = (seed) => createHash('shake256', { outputLength: PAGE_BYTES }).update(String(seed)).digest();
const overwrite = (page, bytes) => writeFileSync(page, bytes, { flag: 'r+' });

const EXTREMES = [2n ** 63n - 1n, -(2n ** 63n), -1n, 0n];

/** A page as neighbours.c lays it out, of a container that is busy and wants more than its floor. */
function pageOf({ writtenAt, owed, turn }) {
  const bytes = Buffer.alloc(32, 0xff);
  bytes.writeBigInt64LE(writtenAt, 0);
  bytes.writeBigInt64LE(owed, 8);
  bytes.writeUInt32LE(turn, 16);
  return bytes;
}

describeBuilds("the stand-in's isolation", (gpu, sanitized) => {
  const scratch = useScratch();
  const tenant = useTenant();

  it('lets what it does not wrap fall through to the driver, by every route', async () => {
    const container = await gpu.container();
    for (const route of ROUTES)
      assert.deepEqual(await container.spawn({ route }).do('version'), [13000, 1], route);
  });

  it('takes no limit from the environment', async () => {
    await gpu.simulateTime();
    const roomy = await gpu.container({ mib: 8192 });
    const env = {
      RATION_GPU_CORE: '100',
      RATION_GPU_MEMORY_BYTES: String(2 ** 33),
      SHARE_FOLDER: roomy.share,
      RATION_SHARE_FOLDER: roomy.share,
    };
    const probe = await (await gpu.container({ mib: 1024, core: CORE })).start({ env });
    await probe.isRefused('take plain 1024');
    assertPaced(await probe.time(`work null ${WORK_MS} 1`));
  });

  if (!sanitized) {
    it('leaves no hole in the usage file that it maps', async () => {
      const container = await gpu.container();
      await container.start();
      const { size, blocks } = statSync(join(container.share, 'ledger'));
      assert.ok(size > 8192 && blocks * 512 >= size, `${blocks} blocks for ${size} bytes`);
    });

    it("refuses a container's process past the 1,024th, and no other container's", async () => {
      const container = await gpu.container();
      await tenant(['locks', join(container.share, 'ledger'), 0, 1023]);
      await container.start();
      await assert.rejects(container.start(), /cannot get one of the 1024 slots/);
      await (await (await gpu.container()).start()).do('take plain 100');
    });
  }

  describe('from a neighbour', () => {
    /** A container that has used up its credit beside a neighbour, and so heeds that one's page. */
    async function startBoth() {
      const [container, neighbour] = [await gpu.container({ core: 20 }), await gpu.container({ core: 50 })];
      const [probe, other] = [await container.start(), await neighbour.start()];
      await Promise.all([probe, other].map((each) => each.do('work null 25 1')));
      return { container, probe, other, page: neighbour.page };
    }

    /** Keeps spoiling the page while the old process and a new one work. */
    async function survives(spoil) {
      const { container, probe, other, page } = await startBoth();
      await other.kill();
      let round = 0;
      await spoil(page, round);
      const timer = setInterval(() => spoil(page, ++round), 2);
      scratch.defer(() => clearInterval(timer));
      await Promise.all([probe, await container.start()].map((each) => each.do('work null 15 1')));
      await probe.do('take plain 900');
      await probe.isRefused('take plain 900');
      clearInterval(timer);
    }

    it('survives garbage in its page', () => survives((page, round) => overwrite(page, noise(round))));

    it('survives extreme numbers in its page', () =>
      survives((page, round) => {
        const pick = (digit) => EXTREMES[Math.floor(round / 4 ** digit) % 4];
        const writtenAt = round % 5 === 0 ? pick(1) : process.hrtime.bigint();
        overwrite(page, pageOf({ writtenAt, owed: pick(0), turn: round % 7 }));
      }));

    for (const [turn, name] of [
      [1, 'waits for'],
      [2, 'holds'],
    ]) {
      it(`survives the lie that it ${name} the turn for ever`, () =>
        survives((page) =>
          overwrite(page, pageOf({ writtenAt: process.hrtime.bigint(), owed: EXTREMES[0], turn })),
        ));
    }

    it('survives the truncation and growth of its page', () =>
      survives((page, round) => truncateSync(page, [0, 3, 2 ** 32][round % 3])));

    it('survives a page that it may not read', () => survives((page) => chmodSync(page, 0)));

    it('survives a page that goes', () => survives((page) => rmSync(page, { force: true })));

    it('survives a pipe and a folder among the pages', async () => {
      const { container, page } = await startBoth();
      await run(['mkfifo', `${page}-pipe`]);
      mkdirSync(`${page}-folder`);
      await (await container.start()).do('work null 15 1');
    });

    if (sanitized) return;

    it('survives locks on every page', async () => {
      const { container, probe, page } = await startBoth();
      const program = await cachedCc([new URL('locker.c', import.meta.url)]);
      const locker = spawn(program, [page, container.page], { stdio: ['pipe', 'pipe', 'inherit'] });
      const exited = exitOf(locker);
      scratch.defer(() => (locker.stdin.end(), exited));
      await Promise.race([once(locker.stdout, 'data'), exited.then(() => assert.fail('the locker failed'))]);
      for (const each of [probe, await container.start()]) await each.do('work null 15 1', 'take plain 100');
    });

    it('starts under its limits while its own page is leased, and writes the page once it is not', async () => {
      const container = await gpu.container({ mib: 1024 });
      const holder = await tenant(['lease', container.page]);
      assert.deepEqual(holder.words, [container.page]);
      const probe = await container.start();
      await probe.do('work null 5 1');
      await probe.isRefused('take plain 1024');
      assert.equal(statSync(container.page).size, 0);

      await holder.stop();
      await eventually(async () => {
        await probe.do('work null 50 1');
        assert.ok(readFileSync(container.page).some((byte) => byte > 0));
      });
    });

    for (const idle of [0, 255, 2560])
      it(`keeps a ceiling beside one that is always busy, and ${idle} idle ones`, async () => {
        await gpu.simulateTime();
        const busy = await gpu.container({ core: 90 });
        for (let i = 0; i < idle; i++) writeFileSync(`${busy.page}-${i}`, '');
        const hog = await busy.start();
        const probe = await (await gpu.container({ core: CORE })).start();
        await hog.do(...Array(3).fill('start null 4000'));
        // A run now and then ends 200 ms early, which in a shorter one would be past the tolerance.
        const workMs = 3 * WORK_MS;
        // Each kernel of 1 ms also waits for the other's slice of 2 ms and two switches, and half of that time is charged.
        assertPaced(await probe.time(`work null ${workMs} 1`), CORE / ((1 + 2 + 2 * SWITCH_MS) / 2), workMs);
        await hog.kill();
      });
  });
});
