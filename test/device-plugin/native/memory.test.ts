import assert from 'node:assert/strict';
import { eventually } from '../../eventually.ts';
import { CONTEXT_MIB } from '../../fake-driver/cuda.ts';
import { describeBuilds } from './builds.ts';
import { MIB } from './probe.ts';
import { OLD_WAYS, ROUTES, WAYS } from './ways.ts';

/** What a cap leaves beside one context. */
const ROOM = 640;
const CAP = CONTEXT_MIB + ROOM;

describeBuilds("the stand-in's memory cap", (gpu, sanitized) => {
  const start = async (how) => (await gpu.container({ mib: CAP })).start(how);
  /** Gives a function for the MiB in use on the whole GPU, by the bare driver. */
  function meter() {
    const watcher = gpu.bare();
    return async () => (await watcher.do('nvml'))[5] / MIB;
  }

  for (const way of [...WAYS, ...OLD_WAYS]) {
    it(`counts memory taken as ${way}, by every route`, async () => {
      const container = await gpu.container({ mib: CAP });
      const usedMib = meter();
      for (const route of sanitized ? ['cuGetProcAddress_v2 ptsz'] : ROUTES) {
        const probe = await container.start({ route });
        await probe.isRefused(`take ${way} 800`);
        assert.equal(await usedMib(), CONTEXT_MIB, `${route}: a refusal leaves nothing behind`);
        await probe.do(`take ${way} 480`);
        assert.equal(await probe.freeMib(), 160, route);
        await probe.isRefused(`take ${way} 320`);
        await probe.do(`take ${way} 160`);
        await probe.isRefused('take plain 2');
        assert.equal(await usedMib(), CAP, route);
        await probe.do('free', 'free');
        assert.equal(await probe.freeMib(), ROOM, route);
        await probe.do(`take plain ${ROOM}`);
        await probe.close();
      }
    });
  }

  it('counts the whole pages that the driver gives out', async () => {
    const probe = await start();
    await probe.do('take plain 3', 'take managed 5', 'take pitched 7');
    assert.equal(await probe.freeMib(), ROOM - 4 - 6 - 8);
  });

  it('counts pools of managed memory, however they are come by', async () => {
    for (const way of ['managed-pool', 'default-managed-pool', 'current-managed-pool']) {
      const probe = await start();
      await probe.do(`take ${way} 480`);
      await probe.isRefused(`take ${way} 320`);
      await probe.do('free');
      assert.equal(await probe.freeMib(), ROOM, way);
    }
  });

  it("does not count the host's memory", async () => {
    const probe = await start();
    await probe.do('take host-physical 1600', 'take host-pool 1600');
    assert.equal(await probe.freeMib(), ROOM);
    await probe.do('free', 'free');
    assert.equal(await probe.freeMib(), ROOM);
  });

  it("refuses sizes that would overflow a sum, and passes on the driver's own errors", async () => {
    const probe = await start();
    for (const way of ['plain', 'managed', 'pitched', 'physical', 'async', 'pool', 'alloc-node'])
      await probe.isRefused(`absurd ${way}`);
    assert.equal((await probe.ask('take plain 0')).result, 1);
    assert.equal((await probe.ask('take physical 3')).result, 1);
    assert.equal(await probe.freeMib(), ROOM);
  });

  it('charges nothing for what the GPU itself has no room for', async () => {
    const probe = await start();
    await gpu.bare().do('retain', 'take plain 14800');
    for (const way of [...WAYS, ...OLD_WAYS]) await probe.isRefused(`take ${way} 320`);
    assert.equal((await probe.do('nvml'))[5] / MIB, CONTEXT_MIB);
    assert.ok((await probe.freeMib()) <= ROOM);
  });

  describe('with virtual memory', () => {
    for (const steps of [
      ['release-handles', 'unmap'],
      ['unmap', 'release-handles'],
      ['release-handles', 'retain-handles', 'unmap', 'release-handles'],
      ['retain-handles', 'release-handles', 'unmap', 'release-handles'],
    ]) {
      it(`counts it until the last of ${steps.join(', ')}`, async () => {
        const probe = await start();
        await probe.do('map 400');
        for (const step of steps) {
          assert.equal(await probe.freeMib(), ROOM - 400, `before ${step}`);
          await probe.do(step);
        }
        assert.equal(await probe.freeMib(), ROOM);
      });
    }
  });

  describe('with a pool that keeps what is freed', () => {
    it('counts what it keeps until it is trimmed, and lets the pool use that again', async () => {
      const container = await gpu.container({ mib: CAP + CONTEXT_MIB });
      const [probe, sibling] = [await container.start(), await container.start()];
      await probe.do('hoard', `take async ${ROOM}`, 'free');
      await sibling.isRefused('take plain 2');
      await probe.do(`take async ${ROOM}`, 'free', 'trim');
      await sibling.do(`take plain ${ROOM}`);
    });

    it('never lets it and other memory pass the cap together', async () => {
      const [probe, usedMib] = [await start(), meter()];
      await probe.do('hoard', 'take async 480', 'free');
      await probe.ask('take plain 480');
      assert.ok((await usedMib()) <= CAP);
    });

    it('keeps counting it while the driver will not tell its size', async () => {
      const container = await gpu.container({ mib: CAP + CONTEXT_MIB });
      const [probe, sibling] = [await container.start(), await container.start()];
      await probe.do('take async 320', 'break cuMemPoolGetAttribute', 'info', 'take async 160');
      assert.equal(await sibling.freeMib(), ROOM - 480);
      await probe.isRefused('take async 320');
      await probe.do('break', 'free', 'free', 'info');
      assert.equal(await sibling.freeMib(), ROOM);
    });

    it('counts its steps, and not the bytes asked for', async () => {
      const [probe, usedMib] = [await (await gpu.container({ mib: CONTEXT_MIB + 80 })).start(), meter()];
      assert.deepEqual(await probe.do('fill async 1 1'), [64]);
      assert.equal(await usedMib(), CONTEXT_MIB + 64);
    });
  });

  describe('with graphs that allocate', () => {
    it('keeps counting them while the driver will not tell their size', async () => {
      const container = await gpu.container({ mib: CAP + CONTEXT_MIB });
      const [probe, sibling] = [await container.start(), await container.start()];
      await probe.do('take alloc-node 320', 'break cuDeviceGetGraphMemAttribute', 'info');
      assert.equal(await sibling.freeMib(), ROOM - 320);
    });

    it('launches one that the driver will not upload, if it fits', async () => {
      const probe = await start();
      await probe.do('break cuGraphUpload', 'take relaunched-graph 480');
      assert.equal(await probe.freeMib(), ROOM - 480);
      await probe.isRefused('take relaunched-graph 800');
    });
  });

  describe('with contexts', () => {
    for (const route of sanitized ? ['link'] : ROUTES.filter((each) => !each.endsWith('ptsz'))) {
      it(`counts each one, and frees what it held at its end, by ${route}`, async () => {
        const probe = await start({ route });
        for (const create of ['create-old', 'create-gl', 'create 2', 'create 3', 'create 4']) {
          await probe.do(create, 'take plain 100', 'take array 20');
          assert.equal(await probe.freeMib(), ROOM - CONTEXT_MIB - 120);
          await probe.isRefused(create);
          await probe.do('destroy');
          assert.equal(await probe.freeMib(), ROOM);
        }
      });
    }

    it('refuses a first context that does not fit', async () => {
      const container = await gpu.container({ mib: 1024 });
      await container.start();
      await container.spawn().isRefused('retain');
      assert.equal(await meter()(), CONTEXT_MIB);
    });

    it('counts the primary one once, until its last release', async () => {
      const container = await gpu.container({ mib: 1024 });
      const [probe, sibling] = [await container.start(), container.spawn()];
      await probe.do('retain', 'take plain 500', 'release');
      await sibling.isRefused('retain');
      await probe.do('release');
      await sibling.do('retain', 'take plain 500');
    });

    it('counts one until it has been detached once more than it was attached', async () => {
      const container = await gpu.container({ mib: CAP + CONTEXT_MIB });
      const [probe, sibling] = [container.spawn(), await container.start()];
      await probe.do('create 2', 'take plain 100', 'attach', 'detach');
      assert.equal(await sibling.freeMib(), ROOM - 100);
      await probe.do('detach');
      assert.equal(await sibling.freeMib(), ROOM + CONTEXT_MIB);
    });

    it('counts the primary one for as long as a green one keeps it alive', async () => {
      const container = await gpu.container({ mib: 1024 });
      const [probe, sibling] = [container.spawn(), container.spawn()];
      await sibling.do('retain');
      await probe.isRefused('create-green');
      await sibling.do('release');
      await probe.do('create-green');
      await sibling.isRefused('retain');
      await probe.do('retain', 'release');
      await sibling.isRefused('retain');
      await probe.do('destroy-green');
      await sibling.do('retain');
    });

    it('charges nothing for a green one that the driver cannot make', async () => {
      await gpu.bare().do('retain', 'take plain 14800');
      const probe = (await gpu.container({ mib: CAP })).spawn();
      await probe.isRefused('create-green');
      assert.equal((await probe.do('nvml'))[5], 0);
    });

    it('counts their stacks and heaps, and refuses what does not fit', async () => {
      const container = await gpu.container({ mib: CAP + CONTEXT_MIB });
      const [probe, sibling, usedMib] = [await container.start(), await container.start(), meter()];
      // The defaults are 1 KiB and 8 MiB, and each KiB of stack takes 256 MiB.
      for (const [command, mib] of [
        ['limit stack 0', 0],
        ['limit stack 3072', 512],
        [`limit heap ${108 * MIB}`, 612],
        ['limit stack 2048', 356],
      ]) {
        await probe.do(command);
        assert.equal(await usedMib(), 2 * CONTEXT_MIB + mib, command);
        for (const each of [probe, sibling]) assert.equal(await each.freeMib(), ROOM - mib, command);
      }
      await probe.isRefused('limit stack 4096');
      await probe.isRefused(`limit heap ${1024 * MIB}`);
      assert.equal(await usedMib(), 2 * CONTEXT_MIB + 356);
      await probe.do('release');
      assert.equal(await sibling.freeMib(), ROOM + CONTEXT_MIB);
    });

    it('charges nothing for a stack that the GPU itself has no room for', async () => {
      const probe = await start();
      await gpu.bare().do('retain', 'take plain 14800');
      await probe.isRefused('limit stack 3072');
      assert.equal((await probe.do('nvml'))[5] / MIB, CONTEXT_MIB);
    });

    it('frees at a reset what the primary one held, and keeps counting what outlives it', async () => {
      const probe = await start();
      await probe.do('take plain 160', 'take physical 160', 'take async 160', 'reset', 'retain');
      assert.equal(await probe.freeMib(), ROOM - 320);
      await probe.do('free', 'free');
      assert.equal(await probe.freeMib(), ROOM);
    });
  });

  describe('across processes', () => {
    async function startThree() {
      const container = await gpu.container({ mib: 3 * CONTEXT_MIB + ROOM });
      return Promise.all([1, 2, 3].map(() => container.start()));
    }

    for (const [way, mib] of [
      ['plain', 2],
      ['physical', 2],
      ['async', 32],
    ]) {
      it(`is exact when their threads take ${way} memory at once`, async () => {
        const probes = await startThree();
        const won = await Promise.all(probes.map((probe) => probe.do(`fill ${way} ${mib} 3`)));
        assert.equal(mib * won.reduce((sum, [pieces]) => sum + pieces, 0), ROOM);
      });
    }

    it('loses nothing when they take and free at once', async () => {
      const probes = await startThree();
      const ways = ['plain', 'physical', 'pool'];
      await Promise.all(probes.map((probe, i) => probe.do(`churn ${ways[i]} 160 3 100`)));
      for (const probe of probes) assert.equal(await probe.freeMib(), ROOM);
    });

    it('releases what a killed one held, even in the midst of a call', async () => {
      const [victim, churner, survivor] = await startThree();
      await victim.do('take plain 320', 'take async 160');
      await churner.do('churn plain 2 1 1');
      const churning = assert.rejects(churner.do('churn plain 2 3 100000000'), /ended the probe/);
      await survivor.isRefused('take plain 200');
      await Promise.all([victim.kill(), churner.kill(), churning]);
      await survivor.do(`take plain ${ROOM + 2 * CONTEXT_MIB}`);
    });

    it('keeps it charged while a forked child lives, as a real driver keeps the memory', async () => {
      const container = await gpu.container({ mib: CAP });
      const victim = await container.start();
      const [child] = await victim.do(`take plain ${ROOM}`, 'fork-idler');
      const successor = container.spawn();
      try {
        await victim.kill();
        await successor.isRefused('retain');
      } finally {
        process.kill(child, 'SIGKILL');
      }
      await eventually(() => successor.do('retain'));
      await successor.do(`take plain ${ROOM}`);
    });

    it("does not count another container's memory", async () => {
      await (await start()).do(`take plain ${ROOM}`);
      await (await start()).do(`take plain ${ROOM}`);
    });
  });

  describe('as it is reported', () => {
    it('is the total of cuMemGetInfo and cuDeviceTotalMem, by every route', async () => {
      for (const route of sanitized ? ['link'] : ROUTES) {
        const probe = await start({ route });
        await probe.do('take plain 100');
        for (const command of ['info', 'old-info'])
          assert.deepEqual(await probe.do(command), [(ROOM - 100) * MIB, CAP * MIB, CAP * MIB], route);
      }
    });

    it('is as much as 32 bits can hold, to the functions from before CUDA 3.2', async () => {
      const probe = await (await gpu.container({ mib: 8192 })).start();
      assert.deepEqual(await probe.do('old-info'), Array(3).fill(2 ** 32 - 1));
    });

    it("is NVML's total, in a process with a context or without", async () => {
      await gpu.bare().do('retain', 'take plain 4000');
      const container = await gpu.container({ mib: CAP });
      const probe = await container.start();
      await probe.do('take plain 100');
      const view = [CAP, ROOM - 100, CONTEXT_MIB + 100].map((mib) => mib * MIB);
      for (const each of [probe, container.spawn(), probe])
        assert.deepEqual(await each.do('nvml'), [...view, ...view, 0]);
      await probe.isRefused(`take plain ${ROOM}`);
    });
  });

  it('follows a changed cap, and lets a process that is over it free', async () => {
    const container = await gpu.container({ mib: CAP });
    const probe = await container.start();
    await probe.do('take plain 400');
    container.set({ memoryBytes: (CONTEXT_MIB + 100) * MIB });
    await eventually(async () => assert.equal(await probe.freeMib(), 0));
    await probe.isRefused('take plain 2');
    await probe.do('free', 'take plain 100');
  });
});
