import assert from 'node:assert/strict';
import { dirname, join } from 'node:path';
import { LOAD_PROGRAM } from '../../../device-plugin/verify/load-program.ts';
import { LoadProcess } from '../../../device-plugin/verify/load-process.ts';
import { useVerifiedNode } from './verified-node.ts';

/** On the fake driver, an iteration takes 2 ns. */
const ONE_MS = { iterations: 500_000, blocks: 1, settleMs: 20, windowMs: 100 };

describe('the load of `ration verify`', () => {
  const node = useVerifiedNode('1x16Gi');
  let load;
  beforeEach(async () => {
    await node.simulateTime();
    const env = { LD_LIBRARY_PATH: dirname(node.libcuda) };
    load = new LoadProcess({
      program: join(node.nativeDir, LOAD_PROGRAM),
      cwd: node.dir,
      env,
      timeoutMs: 20_000,
    });
    assert.equal(await load.started(), node.driver.gpus[0].uuid);
  });
  afterEach(() => load?.close());

  /** The GPU is never idle, and a count of launches would be far higher. */
  const assertFinished = ({ kernels, seconds }) =>
    assert.ok(Math.abs(kernels - seconds * 1000) <= 1, `${kernels} kernels of 1 ms in ${seconds} s`);
  const stepsOf = ({ fastestStepMs, slowestStepMs }) =>
    [fastestStepMs, slowestStepMs].map((ms) => ms.toFixed(1));

  it('counts whole steps, and only once they have finished, however they end', async () => {
    for (const shape of [
      ...['stream', 'context', 'copy', 'free'].map((ending) => ({ ending })),
      { graph: true },
    ]) {
      const done = await load.run({ ...ONE_MS, launches: 7, ...shape });
      assertFinished(done);
      assert.equal(done.kernels % 7, 0);
      assert.deepEqual(stepsOf(done), ['7.0', '7.0']);
    }
  });

  it('counts the finished kernels of a loop that never synchronises', async () => {
    const done = await load.run({
      ...ONE_MS,
      launches: 7,
      ending: 'never',
      tracked: true,
      endless: true,
    });
    assertFinished(done);
  });

  it('answers within a step that is far longer than the window', async () => {
    const done = await load.run({ ...ONE_MS, launches: 100_000, tracked: true, endless: true });
    assertFinished(done);
    assert.equal(done.seconds.toFixed(2), '0.10');
  });

  it("spends the host's time before each launch and each step", async () => {
    const run = { ...ONE_MS, iterations: 1, launches: 5, launchGapMs: 2, stepGapMs: 10 };
    assert.deepEqual(stepsOf(await load.run(run)), ['20.0', '20.0']);
  });
});
