import assert from 'node:assert/strict';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../eventually.ts';
import { RESERVED_BYTES } from '../fake-driver/build.ts';
import { attempt } from '../lab/command.ts';
import { RATION } from '../lab/layout.ts';
import { useEnforcedNode } from './enforcement/enforced-node.ts';
import { gpu } from './gpu-pod.ts';

describe('ration lift, for GPU shares', () => {
  const node = useEnforcedNode();
  let share;
  let before;

  const lift = (stateDir = node.stateDir) =>
    attempt([
      ...[process.execPath, RATION, 'lift', '--state-dir', stateDir],
      ...['--cri-endpoint', node.runtime.endpoint, '--kubelet-root', node.tree.kubeletRoot],
    ]);

  beforeEach(async () => {
    await node.enforce();
    share = await node.confined(await node.admit('one', gpu(30, 8)));
    await node.confined(await node.admit('whole', gpu(100)));
    before = share.limits();
  });

  it('gives a share all of its GPU, until an agent returns', async () => {
    await node.agent.stop();
    const stdout = 'lifted shop/one: the GPU memory cap and pacing of "main"\n';
    assert.deepEqual(await lift(), { status: 0, stdout, stderr: '' });
    const { core, 'core-limit': limit, 'memory-bytes': memory } = share.limits();
    assert.deepEqual([core, limit, Number(memory)], ['100', '100', 16 * 2 ** 30 - RESERVED_BYTES]);

    await node.enforce();
    await eventually(() => assert.deepEqual(share.limits(), before));
  });

  it('does so on a GPU that --gpus leaves out', async () => {
    await node.agent.stop();
    await node.enforce({ gpus: [1] });
    await node.agent.stop();
    assert.equal((await lift()).status, 0);
    assert.equal(Number(share.limits()['memory-bytes']), 16 * 2 ** 30 - RESERVED_BYTES);
  });

  it("fails, and changes nothing, while the agent runs or the GPU's size is unknown", async () => {
    const running = await lift();
    assert.match(running.stderr, /the GPU agent still runs/);
    await node.agent.stop();
    rmSync(join(node.stateDir, 'gpu/health.json'));
    const unknown = await lift();
    assert.match(unknown.stderr, /shop\/one: the size of GPU-\S+ is not recorded/);
    assert.deepEqual([running.status, unknown.status, share.limits()], [1, 1, before]);
  });

  it('fails when the state file has lost a share, and works once an agent has run', async () => {
    await node.agent.stop();
    rmSync(join(node.stateDir, 'gpu/placements.json'));
    const lost = await lift();
    assert.match(lost.stderr, /placements.json has lost the pod of \S+limits; run the GPU agent/);
    assert.deepEqual([lost.status, share.limits()], [1, before]);

    await node.enforce();
    await node.agent.stop();
    assert.deepEqual([(await lift()).status, share.limits().core], [0, '100']);
  });

  it('says so when a folder holds no state, and writes nothing there', async () => {
    const files = readdirSync(node.cdiDir);
    assert.match((await lift(node.cdiDir)).stdout, /^nothing to lift: \S+cdi /);
    assert.deepEqual(readdirSync(node.cdiDir), files);
  });
});
