import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buildProbe, MIB, Probe } from '../device-plugin/native/probe.ts';
import { sharedGpu } from '../device-plugin/native/shared-gpu.ts';
import { ROUTES, WAYS } from '../device-plugin/native/ways.ts';
import { findDriver } from './real-driver.ts';

/** The first release with every function that the probe is linked to. */
const CUDA_13_DRIVER = 580;

// The stand-in knows a function by its address, and frameworks ask for only some, by one route.
describe("the stand-in over this machine's driver", () => {
  let dir, driver, gpu, program;

  before(async function () {
    driver = await findDriver();
    if (parseInt(driver.driverVersion) < CUDA_13_DRIVER) this.skip();
    dir = mkdtempSync(join(tmpdir(), 'ration-stand-in-'));
    const libcuda = driver.libraries.get('libcuda.so.1');
    [gpu, program] = await Promise.all([
      sharedGpu(dir, { libcuda, nvml: driver.nvml }),
      buildProbe(join(dir, 'probe'), libcuda, []),
    ]);
  });
  after(() => dir && rmSync(dir, { recursive: true }));

  for (const route of ROUTES) {
    it(`caps every way to memory, by ${route}`, async () => {
      const { cwd, env } = (await gpu.container({ memoryBytes: 1536 * MIB, core: 100 })).spawnOptions;
      const probe = new Probe([program, ...route.split(' ')], {
        cwd,
        env: {
          LD_LIBRARY_PATH: [env.LD_LIBRARY_PATH, ...driver.libraryFolders].join(':'),
          CUDA_VISIBLE_DEVICES: driver.gpus[0].uuid,
        },
      });
      try {
        await probe.do('retain');
        for (const way of WAYS) {
          await probe.isRefused(`take ${way} 1600`);
          // Twice is more than the cap leaves, unless the first is given back.
          await probe.do(`take ${way} 640`, 'free', `take ${way} 640`, 'free');
        }
      } finally {
        await probe.close();
      }
    });
  }
});
