import assert from 'node:assert/strict';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buildProbe, MIB, Probe } from '../device-plugin/native/probe.ts';
import { sharedGpu } from '../device-plugin/native/shared-gpu.ts';
import { OLD_WAYS } from '../device-plugin/native/ways.ts';
import { findDriver } from './real-driver.ts';

/** The first release with every function that the probe is linked to. */
const CUDA_13_DRIVER = 580;
const CAP_MIB = 3072;
/** What a driver may take beside a library's table or a context's stacks. */
const SLACK_MIB = 48;

describe("memory that this machine's driver takes by itself", () => {
  let dir, driver, gpu, program;
  const probes = [];

  before(async function () {
    driver = await findDriver();
    if (parseInt(driver.driverVersion) < CUDA_13_DRIVER) this.skip();
    dir = mkdtempSync(join(tmpdir(), 'ration-overhead-'));
    const libcuda = driver.libraries.get('libcuda.so.1');
    [gpu, program] = await Promise.all([
      sharedGpu(dir, { libcuda, nvml: driver.nvml }),
      buildProbe(join(dir, 'probe'), libcuda, []),
    ]);
  });
  afterEach(() => Promise.all(probes.splice(0).map((probe) => probe.close())));
  after(() => dir && rmSync(dir, { recursive: true }));

  function spawn({ cwd, env } = { env: {} }) {
    const folders = [env.LD_LIBRARY_PATH, ...driver.libraryFolders].filter(Boolean);
    const probe = new Probe([program, 'link'], {
      cwd,
      env: { LD_LIBRARY_PATH: folders.join(':'), CUDA_VISIBLE_DEVICES: driver.gpus[0].uuid },
    });
    probes.push(probe);
    return probe;
  }

  const inShare = async (limits) =>
    spawn((await gpu.container({ memoryBytes: CAP_MIB * MIB, core: 100, ...limits })).spawnOptions);

  /** How many MiB less the probe has free after the commands. */
  async function costOf(probe, ...commands) {
    const before = await probe.freeMib();
    await probe.do(...commands);
    return before - (await probe.freeMib());
  }

  function assertNear(mib, expected, what) {
    assert.ok(Math.abs(mib - expected) <= SLACK_MIB, `${what} took ${mib} MiB, and not about ${expected}`);
  }

  it("shows at once for a library, and is not mistaken for a neighbour's", async () => {
    // With no estimate for the context, all that is in use comes from NVML.
    const [probe, neighbour] = [await inShare({ contextBytes: 0 }), spawn()];
    await neighbour.do('retain');
    await probe.do('retain');
    assert.ok((await probe.freeMib()) < CAP_MIB - 64, 'NVML does not show the context');
    assertNear(await costOf(probe, 'library 512', 'use-library launch'), 512, 'a library');
    const free = await probe.freeMib();
    await neighbour.do('take plain 4096');
    assert.equal(await probe.freeMib(), free);
    await probe.isRefused(`take plain ${Math.floor(free) + 4}`);
    assertNear(await costOf(probe, 'unload-library'), -512, 'unloading it');
  });

  it('is charged for a stack as the bare driver takes it', async () => {
    const [bare, probe] = [spawn(), await inShare()];
    await Promise.all([bare.do('retain'), probe.do('retain')]);
    const expected = await costOf(bare, 'limit stack 4096');
    const charged = async () => (await probe.do('nvml'))[5] / MIB;
    const before = await charged();
    await probe.do('limit stack 4096');
    assertNear((await charged()) - before, expected, 'the stack');
    await probe.isRefused('limit stack 262144');
    await probe.isRefused(`limit heap ${CAP_MIB * MIB}`);
  });

  it('is charged for the context under a green one, until that ends', async () => {
    const probe = await inShare({ contextBytes: 500 * MIB });
    const charged = async () => (await probe.do('nvml'))[5] / MIB;
    await probe.do('create-green');
    assert.equal(await charged(), 500);
    await probe.do('destroy-green');
    assert.equal(await charged(), 0);
  });

  it('lets no function from before CUDA 3.2 pass the cap, and answers as the bare driver below it', async () => {
    const [bare, probe] = [spawn(), await inShare({ memoryBytes: 1536 * MIB })];
    const answers = async (command) => {
      const results = [(await bare.ask(command)).result, (await probe.ask(command)).result];
      assert.equal(results[1], results[0], command);
      return results[0] === 0;
    };
    if (!(await answers('create-old'))) await Promise.all([bare.do('retain'), probe.do('retain')]);
    for (const way of OLD_WAYS) {
      await probe.isRefused(`take ${way} 1600`);
      for (let round = 0; round < 2; round++) if (await answers(`take ${way} 640`)) await answers('free');
    }
  });
});
