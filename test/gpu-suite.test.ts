import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buildFakeDriver, RESERVED_BYTES } from './fake-driver/build.ts';
import { addFakeCuda } from './fake-driver/cuda.ts';
import { attempt } from './lab/command.ts';
import { PROJECT_ROOT, tsxCommand } from './lab/layout.ts';
import { useScratch } from './scratch.ts';

describe('the suite for a real GPU', function () {
  this.timeout(180_000);
  const scratch = useScratch();

  // Its counts must not be added to those of this suite.
  const suite = (root, ...args) =>
    attempt([...tsxCommand('test/gpu/main.ts'), ...args], {
      env: { RATION_DRIVER_ROOT: root, TEST_TALLY: '' },
    });

  /** A fake driver whose nvidia-smi answers queries, and reports `claims` in place of the truth. */
  async function fakeDriver(claims) {
    // A copy would not do: loaded through a link, the fake NVML reads the root that it was built in.
    const driver = await buildFakeDriver(join(scratch.dir(), 'driver'), '2x16Gi');
    await addFakeCuda(driver);
    writeFileSync(
      `${driver.holder}.json`,
      JSON.stringify({ ...driver, reservedMib: RESERVED_BYTES / 2 ** 20, ...claims }),
    );
    const script = join(PROJECT_ROOT, 'test/fake-driver/smi-queries.js');
    writeFileSync(driver.holder, `#!/bin/sh\nexec '${process.execPath}' '${script}' "$0.json" "$@"\n`);
    return driver;
  }

  it('says so and fails without a GPU', async () => {
    const { status, stderr } = await suite(scratch.dir());
    assert.equal(status, 1);
    assert.match(stderr, /need an NVIDIA GPU, and found none: there is no NVIDIA driver: no libnvidia-ml/);
  });

  describe('on the fake driver', () => {
    before(function () {
      if (process.platform !== 'linux') this.skip();
    });

    // The fake computes nothing, so no framework runs on it.
    it('passes, and says that the GPUs are fake', async () => {
      const { status, stdout, stderr } = await suite(
        (await fakeDriver()).root,
        '--invert',
        '-g',
        '^frameworks',
      );
      assert.equal(status, 0, stdout + stderr);
      assert.match(stdout, /^Driver .*: Fake GPU 16GB[^]* [1-9]\d* passing/);
    });

    it('fails if the binding and nvidia-smi disagree', async () => {
      const { status, stdout } = await suite(
        (await fakeDriver({ reservedMib: 300 })).root,
        '-g',
        'has the GPUs',
      );
      assert.equal(status, 1);
      assert.match(stdout, /reserved memory: we read 480, and nvidia-smi 300/);
    });
  });
});
