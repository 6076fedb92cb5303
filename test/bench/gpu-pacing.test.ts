import assert from 'node:assert/strict';
import { attempt } from '../lab/command.ts';
import { tsxCommand } from '../lab/layout.ts';
import { useScratch } from '../scratch.ts';

describe('the benchmark of GPU pacing', function () {
  this.timeout(120_000);
  const scratch = useScratch();
  const bench = (...args) =>
    attempt([...tsxCommand('test/bench/gpu-pacing.ts'), ...args], {
      env: { RATION_DRIVER_ROOT: scratch.dir() },
    });

  it('says so and fails without a GPU', async () => {
    const { status, stderr } = await bench();
    assert.equal(status, 1);
    assert.match(stderr, /needs an NVIDIA GPU, and found none/);
  });

  it('names its cases when it is given another', async () => {
    const { status, stderr } = await bench('fastest');
    assert.equal(status, 2);
    assert.match(stderr, /there is no case "fastest"\n.*slowest-step/);
  });

  it("labels the fake driver's figures as such", async function () {
    if (process.platform !== 'linux') this.skip();
    const { stdout, stderr } = await bench('--fake', '--seconds', '0.1', 'slowest-step');
    assert.match(stdout, /^THE FAKE DRIVER[^]*ON THE FAKE[^]*short at 25, slowest step +[\d.]+ ms/, stderr);
  });
});
