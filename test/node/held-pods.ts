import assert from 'node:assert/strict';
import { eventually } from '../eventually.ts';
import { expectOk } from '../lab/daemons.ts';

/**
 * Stops kubelet and calls `startKubelet`. kubelet admits its old pods at the next tick of a timer, which may come at
 * any time after its socket appears. No plugin always wins that race, so here kubelet gets its pods only once the
 * GPU agent has registered.
 */
export async function restartKubeletWithPodsHeld(lab, agent, startKubelet = () => lab.kubelet.start()) {
  process.kill(lab.apiServer.pid, 'SIGSTOP');
  try {
    await lab.kubelet.stop();
    await agent.until('notice that kubelet has gone', () => assert.rejects(expectOk(`${agent.url}/readyz`)));
    await startKubelet();
    await eventually(async () => {
      const registered = (await agent.metrics()).match(/^ration_gpu_registered\S+ 1$/gm);
      assert.equal(registered?.length, 2);
    }, lab.patience);
  } finally {
    process.kill(lab.apiServer.pid, 'SIGCONT');
  }
}
