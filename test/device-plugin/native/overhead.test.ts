import assert from 'node:assert/strict';
import { eventually } from '../../eventually.ts';
import { CONTEXT_MIB } from '../../fake-driver/cuda.ts';
import { describeBuilds } from './builds.ts';
import { MIB } from './probe.ts';

const ROOM = 640;
const CAP = CONTEXT_MIB + ROOM;
const LOADS = {
  'a module': ['module 200'],
  "a library, at its kernel's first launch": ['library 200', 'use-library launch'],
  'a library, when its function is asked for': ['library 200', 'use-library function'],
};

describeBuilds('memory that the driver takes by itself', (gpu) => {
  const start = async (limits) => (await gpu.container({ mib: CAP, ...limits })).start();

  for (const [what, load] of Object.entries(LOADS)) {
    it(`shows at once in cuMemGetInfo, for ${what}`, async () => {
      const probe = await start();
      assert.equal(await probe.freeMib(), ROOM);
      await probe.do(...load);
      assert.equal(await probe.freeMib(), ROOM - 200);
    });

    it(`counts against the next allocation, for ${what}`, async () => {
      for (const way of ['plain', 'pitched', 'async', 'alloc-node']) {
        const probe = await start();
        await probe.do('info', ...load);
        await probe.isRefused(`take ${way} 448`);
        await probe.do(`take ${way} 416`);
        await probe.close();
      }
    });
  }

  it('counts against a row of small allocations', async () => {
    const probe = await start();
    assert.deepEqual(await probe.do('info', 'module 200', 'fill plain 2 1'), [(ROOM - 200) / 2]);
  });

  it('is free again as soon as its library is unloaded', async () => {
    const probe = await start();
    await probe.do(`library ${ROOM}`, 'use-library launch');
    assert.equal(await probe.freeMib(), 0);
    await probe.isRefused('take plain 2');
    await probe.do('unload-library', 'take plain 2');
    assert.equal(await probe.freeMib(), ROOM - 2);
  });

  it('is not refused in a share that is full', async () => {
    const probe = await start();
    await probe.do(`take plain ${ROOM}`, 'module 2', 'library 2', 'use-library launch');
    assert.equal(await probe.freeMib(), 0);
  });

  it('includes what a context takes beyond its estimate', async () => {
    assert.equal(await (await start({ contextBytes: 300 * MIB })).freeMib(), ROOM);
  });

  it('is counted once when the agent has seen it too', async () => {
    const container = await gpu.container({ mib: CAP + CONTEXT_MIB });
    const [probe, sibling] = [await container.start(), await container.start()];
    await probe.do('module 200');
    container.set({ unseenBytes: 200 * MIB });
    await eventually(async () => assert.equal(await sibling.freeMib(), ROOM - 200));
    await sibling.isRefused(`take plain ${ROOM - 198}`);
    assert.equal(await probe.freeMib(), ROOM - 200);
    await probe.do('module 100');
    assert.equal(await probe.freeMib(), ROOM - 300);
    await probe.do(`take plain ${ROOM - 300}`);
  });

  it('shows beside a neighbour that holds less', async () => {
    await gpu.bare().do('retain');
    const probe = await start();
    await probe.do('module 200');
    assert.equal(await probe.freeMib(), ROOM - 200);
  });

  it("is not mistaken for a neighbour's, whenever that one starts and allocates", async () => {
    const [earlier, meanwhile] = [gpu.bare(), gpu.bare()];
    await Promise.all([earlier.do('retain', 'take plain 1000'), meanwhile.do('retain', 'take plain 1000')]);
    const churning = assert.rejects(meanwhile.do('churn plain 1000 2 100000000'), /ended the probe/);
    for (let round = 0; round < 8; round++) {
      const [probe, twin] = [(await gpu.container({ mib: CAP })).spawn(), gpu.bare()];
      await Promise.all([probe.do('retain'), twin.do('retain', 'take plain 1000')]);
      await probe.do('module 200');
      assert.equal(await probe.freeMib(), ROOM - 200);
      await Promise.all([probe.close(), twin.close()]);
    }
    await Promise.all([meanwhile.kill(), churning]);
  });
});
