import assert from 'node:assert/strict';
import { readdirSync } from 'node:fs';
import { useScratch } from '../scratch.ts';
import { MI, storageNode, WRITE_BPS } from './storage-node.ts';

const volumes = { data: { device: '7:1', driver: 'a.io' }, logs: { device: '7:2', driver: 'b.io' } };
const [DATA, LOGS] = ['7:1', '7:2'].map((device) => `${device} wbps=${10 * MI}`);
const LONG = 'a-driver-whose-name-is-too-long-for-the-name-of-a-file.io';

describe('a sidecar whose --driver has changed', () => {
  const scratch = useScratch();
  let node, pod;

  async function runAndStop(drivers) {
    node = await storageNode(scratch);
    pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' }, volumes });
    const first = await node.start({ drivers });
    await node.said(pod, 'IoLimitApplied', 'IoLimitApplied');
    await first.stop();
  }

  it('lifts what was removed meanwhile, keeps last good values, and leaves one state file', async () => {
    await runAndStop(['a.io', 'b.io', LONG]);
    node.api.annotate(pod, { [WRITE_BPS]: '10m', [`logs.${WRITE_BPS}`]: 'max' });
    await node.start();
    await node.holds(pod, DATA);
    assert.deepEqual(readdirSync(node.stateDir).sort(), [
      'blkio.state',
      'blkio.state.lock',
      'blkio.status.sock',
    ]);
  });

  it('lifts the limits of a driver that no sidecar manages any more, and says so', async () => {
    await runAndStop([]);
    await node.start({ drivers: ['a.io'] });
    const said = await node.said(pod, 'IoLimitApplied', 'IoLimitApplied', 'IoLimitLifted');
    assert.match(said[2], /"logs"/);
    assert.deepEqual(node.rules(pod), [DATA]);
  });

  it('leaves those of a driver that another sidecar has taken over', async () => {
    node = await storageNode(scratch);
    pod = node.addPod({ annotations: { [WRITE_BPS]: '10Mi' }, volumes });
    const old = await node.start();
    await node.holds(pod, DATA, LOGS);
    await (await node.start({ drivers: ['b.io'] })).volume({ state: 'applied' }, 'logs');
    await old.stop();
    await (await node.start({ drivers: ['a.io'] })).volume({ state: 'applied' });
    assert.deepEqual(node.rules(pod), [DATA, LOGS]);
  });
});
