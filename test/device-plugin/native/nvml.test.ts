import assert from 'node:assert/strict';
import { realpathSync } from 'node:fs';
import { join } from 'node:path';
import { controlsOf } from '../../fake-driver/controls.ts';
import { CONTEXT_MIB } from '../../fake-driver/cuda.ts';
import { useGpu } from './builds.ts';
import { MIB } from './probe.ts';

const NOT_SUPPORTED = 3;

describe('the stand-in for NVML', () => {
  const gpu = useGpu();
  let container, setFault;
  beforeEach(async () => {
    container = await gpu.container({ mib: 2048 });
    const real = realpathSync(join(container.spawnOptions.env.LD_LIBRARY_PATH, 'libnvidia-ml.real.so'));
    ({ setFault } = controlsOf(join(real, '../../..')));
  });
  afterEach(() => setFault());

  it('shows the share on a GPU that tells no size of its own', async () => {
    setFault('unsized');
    assert.equal((await gpu.bare().ask('nvml')).result, NOT_SUPPORTED);
    const view = [2048, 2048 - CONTEXT_MIB, CONTEXT_MIB].map((mib) => mib * MIB);
    assert.deepEqual(await (await container.start()).do('nvml'), [...view, ...view, 0]);
  });

  it('leaves the cap working while NVML fails', async () => {
    for (const fault of ['unloaded', 'unknown']) {
      setFault(fault);
      const probe = await container.start();
      await probe.do(`take plain ${2048 - CONTEXT_MIB}`);
      await probe.isRefused('take plain 2');
      assert.notEqual((await probe.ask('nvml')).result, 0, fault);
      await probe.close();
    }
  });
});
