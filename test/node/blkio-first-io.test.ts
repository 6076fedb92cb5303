import assert from 'node:assert/strict';
import { eventually } from '../eventually.ts';
import { CSI_DRIVER } from '../lab/lab.ts';
import { checkFirstIo } from './first-io.ts';
import { io, MI, useStorageNode } from './storage-node.ts';

describe("a container's first IO", () => {
  const node = useStorageNode();

  it('is limited in 50 of 50 containers', async () => {
    await node.startSidecar();
    assert.equal(await checkFirstIo(node.lab, await node.lab.namespace(), 10), 50);
  });

  it('waits while the sidecar cannot see its pod, which holds no other pod up', async () => {
    const [data, raw, foreign] = await Promise.all([
      node.volume('csiVolume'),
      node.volume('csiVolume', { block: true }),
      node.volume('localVolume'),
    ]);
    const blind = await node.lab.startAgent('blkio', ['--node-name', 'elsewhere', '--driver', CSI_DRIVER]);
    const annotations = io({ 'write-bps': '2Mi' });
    let held;
    try {
      await blind.until('use NRI', async () => assert.match(blind.log(), /NRI is in use/));
      held = await Promise.all([{ data }, { raw }].map((volumes) => node.create({ volumes, annotations })));
      await Promise.all([
        node.start({ annotations }),
        node.start({ volumes: { foreign }, annotations }),
        node.start({ volumes: { data }, restartPolicy: 'Never' }),
      ]);
      for (const pod of held) {
        await eventually(async () => {
          const { reason, message } = (await node.lab.get(pod)).status.containerStatuses[0].state.waiting;
          assert.equal(reason, 'CreateContainerError');
          assert.match(message, /IO limits are not known yet: .* not shown it on node "elsewhere"/);
        }, node.patience);
      }
      await node.startSidecar();
    } finally {
      await blind.stop();
    }
    const running = await node.lab.waitRunning(held[0]);
    assert.equal(running.status.containerStatuses[0].restartCount, 0);
    await node.holds(running, { [data.device]: { 'write-bps': 2 * MI } });
  });
});
