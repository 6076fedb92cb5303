import assert from 'node:assert/strict';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describeBuilds } from './builds.ts';
import { assertPaced, CORE, WORK_MS } from './pace.ts';
import { ROUTES } from './ways.ts';

/** At a core of 1 this takes a minute, which is past any test's patience. */
const LONG_WORK = 'work null 600 1';

describeBuilds("the stand-in's pacing", (gpu, sanitized) => {
  const start = async (how) => (await gpu.tenant({ core: CORE })).start(how);

  const launches = [
    ['graph', 'cuGetProcAddress_v2 ptsz'],
    ...['kernel', 'ex', 'cooperative'].map((kind) => [kind, 'cuGetProcAddress ptsz']),
    ...['kernel', 'ex', 'cooperative', 'graph'].map((kind) => [kind, 'cuGetProcAddress_v2']),
    ...['multi-device', 'old', 'grid', 'grid-async'].map((kind) => [kind, 'cuGetProcAddress']),
    ...['fill', 'copy'].map((kind) => [kind, 'dlsym']),
    ...ROUTES.filter((route) => !route.startsWith('cu')).map((route) => ['kernel', route]),
  ];
  for (const [kind, route] of sanitized ? launches.slice(0, 1) : launches) {
    it(`holds for launches of the kind ${kind}, by ${route}`, async () => {
      assertPaced(await (await start({ route })).time(`launch ${kind} ${WORK_MS}`));
    });
  }

  for (const stream of sanitized ? ['per-thread'] : ['legacy', 'per-thread', 'blocking', 'non-blocking']) {
    it(`holds over threads that each use a ${stream} stream`, async () => {
      assertPaced(await (await start()).time(`work ${stream} ${WORK_MS / 4} 4`));
    });
  }

  it('holds when the work is never in the stream of the latest launch', async () => {
    assertPaced(await (await start()).time(`scatter ${WORK_MS}`));
  });

  it('holds when streams are destroyed while they work', async () => {
    assertPaced(await (await start()).time(`abandon ${WORK_MS}`));
  });

  for (const [ending, micros] of sanitized
    ? [['free', 200]]
    : [
        ['free', 30],
        ['free', 200],
        ['copy', 200],
      ]) {
    it(`holds when steps of ${micros} µs kernels end in a ${ending} that keeps the driver's lock`, async () => {
      assertPaced(await (await start()).time(`steps ${ending} 100 ${micros}`), 100);
    });
  }

  for (const stream of ['legacy', 'non-blocking']) {
    it(`holds in a green context's ${stream} stream, without making that context current`, async () => {
      assertPaced(await (await start()).time(`green ${stream} ${WORK_MS}`));
    });
  }

  for (const stream of sanitized ? ['legacy'] : ['legacy', 'per-thread', 'non-blocking']) {
    it(`queues 20 ms of work, or two launches, in a ${stream} stream beside an idle neighbour`, async () => {
      const [tenant] = [await gpu.tenant({ core: 10, coreLimit: 100 }), await gpu.tenant({ core: 80 })];
      const [one, other] = [await tenant.start(), await tenant.start()];
      assert.ok((await one.do(`flood ${stream} 4 100000`))[0] <= 2);
      await one.kill();
      const [unfinished] = await other.do(`flood ${stream} 60 2000`);
      assert.ok(unfinished <= 14, `${unfinished} kernels of 2 ms were queued`);
    });
  }

  it('holds over processes', async () => {
    const tenant = await gpu.tenant({ core: CORE });
    const probes = await Promise.all([1, 2, 3].map(() => tenant.start()));
    const begun = performance.now();
    await Promise.all(probes.map((probe) => probe.do(`work null ${WORK_MS / 3} 1`)));
    assertPaced(performance.now() - begun);
  });

  it('makes later launches pay for a long kernel whose thread has ended', async () => {
    const probe = await start();
    assertPaced(await probe.time(`start per-thread ${WORK_MS}`, 'sync', 'work null 2 1'));
  });

  it('outlasts the end of a context that has work', async () => {
    const probe = await (await gpu.tenant({ core: 50 })).start();
    for (const stream of ['null', 'non-blocking', 'per-thread']) {
      await probe.do('create 4', `start ${stream} 20`, 'destroy', 'retain', `start ${stream} 20`, 'reset');
      await probe.do('retain', `work ${stream} 2 1`);
    }
  });

  it('lets a process go on when its sibling is killed at work', async () => {
    const tenant = await gpu.tenant({ core: 50 });
    const [victim, survivor] = [await tenant.start(), await tenant.start()];
    await victim.do('start null 4000');
    await victim.kill();
    await survivor.do('work null 50 1');
  });

  for (const [mode, name] of ['global', 'thread-local', 'relaxed'].entries()) {
    it(`leaves a ${name} capture whole, in every kind of stream`, async () => {
      const tenant = await gpu.tenant({ core: 60 });
      const [probe, ptsz] = [await tenant.start(), await tenant.start({ route: 'link ptsz' })];
      for (const stream of ['blocking', 'non-blocking', 'per-thread'])
        assert.deepEqual(await probe.do(`capture ${stream} ${mode}`), [6], stream);
      assert.deepEqual(await ptsz.do(`capture null ${mode}`), [6]);
    });
  }

  for (const how of ['recapture', 'unforeseen']) {
    it(`leaves whole a capture that begins by ${how === 'recapture' ? 'recapturing' : 'a function that it does not wrap'}`, async () => {
      const probe = await start();
      assert.deepEqual(await probe.do(`begin ${how} 40`), [120]);
      assertPaced(await probe.time(`work null ${WORK_MS} 1`));
    });
  }

  it("lets a process fork at any moment, and its child gets the driver's refusal", async () => {
    const probe = await start();
    assert.deepEqual(await probe.do('fork 20'), [20]);
    assertPaced(await probe.time(`work null ${WORK_MS} 1`));
  });

  it('lets a launch through while earlier work, which may be waiting for it, does not end', async () => {
    const probe = await (await gpu.tenant({ core: 1 })).start();
    await probe.do('start non-blocking 4000');
    await sleep(100);
    // The first kernel's debt would take minutes to pay.
    await probe.do('start non-blocking 1');
  });

  it('lifts a limit for a launch that is waiting', async () => {
    const tenant = await gpu.tenant({ core: 1 });
    const probe = await tenant.start();
    await probe.do('start null 5', 'sync');
    const working = probe.do(LONG_WORK);
    await sleep(100);
    tenant.set({ core: 100 });
    await working;
  });

  if (sanitized) return;

  it('makes room in a full stream whose work, which may be waiting for a later launch, does not end', async () => {
    const [tenant] = [await gpu.tenant({ core: 10, coreLimit: 100 }), await gpu.tenant({ core: 80 })];
    assert.deepEqual(await (await tenant.start()).do('flood legacy 4 4000000'), [4]);
  });

  for (const [coreLimit, deep] of [
    [99, false],
    [100, true],
  ]) {
    it(`${deep ? 'does not bound' : 'bounds'} the queue of a tenant that is alone on its GPU, with a limit of ${coreLimit}`, async () => {
      const probe = await (await gpu.tenant({ core: 10, coreLimit })).start();
      const [unfinished] = await probe.do('flood legacy 8 100000');
      assert.equal(unfinished > 2, deep, `${unfinished} kernels were queued`);
    });
  }

  it('applies a lower limit within a second', async () => {
    const tenant = await gpu.tenant({ core: CORE, coreLimit: 100 });
    const probe = await tenant.start();
    await probe.do('work null 5 1');
    tenant.set({ coreLimit: CORE });
    await sleep(1000);
    assertPaced(await probe.time(`work null ${WORK_MS} 1`));
  });

  it('does not let idle time be saved up', async () => {
    const probe = await start();
    await probe.do('work null 1 1');
    await sleep(1000);
    assertPaced(await probe.time(`work null ${WORK_MS} 1`));
  });

  it('lets a tenant use idle time up to its core limit', async () => {
    await (await (await gpu.tenant({ core: 1, coreLimit: 100 })).start()).do(LONG_WORK);
    const probe = await (await gpu.tenant({ core: 1, coreLimit: CORE })).start();
    assertPaced(await probe.time(`work null ${WORK_MS} 1`));
  });

  it('keeps the last limits when their file goes', async () => {
    const tenant = await gpu.tenant({ core: CORE });
    const probe = await tenant.start();
    await probe.do('work null 1 1');
    rmSync(join(tenant.share, 'limits'));
    await sleep(1000);
    assertPaced(await probe.time(`work null ${WORK_MS} 1`));
    await probe.do('take plain 1000');
    await probe.isRefused('take plain 1000');
  });
});
