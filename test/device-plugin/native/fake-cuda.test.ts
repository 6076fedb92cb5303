import assert from 'node:assert/strict';
import { CONTEXT_MIB } from '../../fake-driver/cuda.ts';
import { useGpu } from './builds.ts';
import { assertTook } from './pace.ts';
import { MIB } from './probe.ts';
import { WAYS } from './ways.ts';

// The stand-in's tests prove little unless the driver under them is this strict.
describe('the fake libcuda', () => {
  const gpu = useGpu();
  const usedMib = async (probe) => (await probe.do('nvml'))[5] / MIB;

  it("shows every way to memory in another process's NVML until it is freed", async () => {
    const [probe, watcher] = [gpu.bare(), gpu.bare()];
    await probe.do('retain');
    for (const way of WAYS) {
      await probe.do(`take ${way} 320`);
      assert.equal(await usedMib(watcher), CONTEXT_MIB + 320, way);
      await probe.do('free');
      assert.equal(await usedMib(watcher), CONTEXT_MIB, way);
    }
    await probe.do('module 64');
    assert.equal(await usedMib(probe), CONTEXT_MIB + 64);
    await probe.do('release');
    assert.equal(await usedMib(watcher), 0);
  });

  it("takes a library's memory only at its kernel's first use", async () => {
    const probe = gpu.bare();
    await probe.do('retain');
    for (const use of ['launch', 'function']) {
      await probe.do('library 64');
      assert.equal(await usedMib(probe), CONTEXT_MIB, use);
      await probe.do(`use-library ${use}`, `use-library ${use}`);
      assert.equal(await usedMib(probe), CONTEXT_MIB + 64, use);
      await probe.do('unload-library');
    }
  });

  it('shares one pool of memory among processes', async () => {
    const [one, other] = [gpu.bare(), gpu.bare()];
    await one.do('retain', 'take plain 10000');
    await other.do('retain');
    await other.isRefused('take plain 10000');
    await one.kill();
    await other.do('take plain 10000');
  });

  it('invalidates a capture as a real driver does', async () => {
    const probe = gpu.bare();
    await probe.do('retain');
    for (const [how, spoiler, result] of [
      ['query 2', 900, 901],
      ['legacy 2', 906, 901],
      ['other-thread 0', 900, 901],
      ['other-thread 1', 0, 0],
    ])
      assert.deepEqual(await probe.ask(`spoil ${how}`), { result, numbers: [spoiler] }, how);
  });

  it('aborts on a destroyed stream', () =>
    assert.rejects(gpu.bare().do('retain', 'use-destroyed'), /with 134: .*stream .* was destroyed/));

  it('slices its time among processes', async () => {
    await gpu.simulateTime();
    const [hog, probe] = [gpu.bare(), gpu.bare()];
    await probe.do('retain');
    await hog.do('retain', 'start null 4000');
    const beside = await probe.time('start null 100', 'sync');
    // Each gets 45.9%, as on an H200.
    assertTook(beside, 218);
    await hog.kill();
  });
});
