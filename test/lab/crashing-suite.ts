// A mocha suite for the test of the lab's crash rule. No test in it fails by itself.
import assert from 'node:assert/strict';
import { eventually } from '../eventually.ts';
import { Lab } from './lab.ts';

const lab = Lab.current();

it('starts kubelet before its runtime', async () => {
  await Promise.all([lab.kubelet.stop(), lab.containerd.stop()]);
  const started = lab.kubelet.start();
  await eventually(() => assert.match(lab.kubelet.log(), /command failed/), lab.patience);
  await Promise.all([lab.containerd.start(), started]);
});

it('loses kubelet and an agent', async () => {
  const agent = await (await lab.startAgent('monitor')).ready();
  for (const program of [agent, lab.kubelet]) process.kill(program.pid, 'SIGKILL');
  await eventually(
    () => assert.deepEqual([agent.running, lab.kubelet.pid], [false, undefined]),
    lab.patience,
  );
  await assert.rejects(lab.kubelet.start(), /kubelet crashed/);
});

it('comes after the crashes', () => {});
