import assert from 'node:assert/strict';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { gpu } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

describe('CDI specs that outlast a change of minor numbers', () => {
  const node = useSimulatedNode();
  const UNASKED = { preStart: false };
  const nodeOf = async (pod, options) => (await node.kubelet.start(pod, 'main', options)).devices[0].path;
  let first, second;

  /** Leaves the driver with these of its GPUs, numbered from 0. */
  function renumber(...kept) {
    const ledger = join(dirname(node.driver.nvml), `libnvidia-fake-ledger.so.${node.driver.version}`);
    const lines = readFileSync(ledger, 'utf8').split('\n');
    writeFileSync(ledger, kept.map((old, minor) => `${lines[old].replace(/^\d+/, minor)}\n`).join(''));
  }

  beforeEach(async () => {
    await node.startAgent();
    [first, second] = [await node.admit('first', gpu(100)), await node.admit('second', gpu(100))];
    assert.deepEqual([await nodeOf(first), await nodeOf(second)], ['/dev/nvidia0', '/dev/nvidia1']);
    await node.agent.stop();
  });

  it('follow their GPUs, also one that --gpus no longer names', async () => {
    renumber(1, 0);
    await node.startAgent({ gpus: [0] });
    assert.deepEqual([await nodeOf(first), await nodeOf(second)], ['/dev/nvidia1', '/dev/nvidia0']);
  });

  it('are not used before the driver has been asked', async () => {
    renumber(1, 0);
    await node.kubelet.restart();
    node.driver.setFault('hang');
    node.agent = await node.launch();
    await node.allocatable(200, 124);
    const starting = nodeOf(first);
    await node.status();
    node.driver.setFault();
    assert.equal(await starting, '/dev/nvidia1');
  });

  for (const state of ['kept', 'lost']) {
    it(`start nothing if their GPU has gone, with the state file ${state}`, async () => {
      renumber(1);
      if (state === 'lost') rmSync(join(node.stateDir, 'gpu/placements.json'));
      await node.startAgent();
      assert.equal(await nodeOf(second), '/dev/nvidia0');
      await assert.rejects(nodeOf(first), /GpuMissing/);
      await assert.rejects(nodeOf(first, UNASKED), /missing-GPU-/);
    });
  }
});
