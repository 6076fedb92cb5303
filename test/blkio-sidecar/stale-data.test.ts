import assert from 'node:assert/strict';
import { join } from 'node:path';
import { setInterval } from 'node:timers/promises';
import { eventually } from '../eventually.ts';
import { NriRuntime } from '../fakes/nri-runtime.ts';
import { runningClock } from '../fakes/running-clock.ts';
import { sampleValue } from '../samples.ts';
import { useScratch } from '../scratch.ts';
import { MI, storageNode, WRITE_BPS } from './storage-node.ts';

const wbps = (mebibytes) => `7:1 wbps=${mebibytes * MI}`;
const volumes = { data: { device: '7:1', className: 'fast', annotations: { [WRITE_BPS]: '10Mi' } } };

describe('data that has stopped updating', () => {
  const scratch = useScratch();
  let clock, node, pod, nri;

  beforeEach(async () => {
    clock = runningClock(scratch);
    node = await storageNode(scratch);
    nri = await NriRuntime.listen(join(node.tree.root, 'nri.sock'), node.runtime);
    scratch.defer(() => nri.stop());
    node.api.put({ kind: 'StorageClass', metadata: { name: 'fast' } });
    pod = node.addPod({ volumes });
  });

  async function breakWatches(failWith, options) {
    const sidecar = await node.start({ nriSocket: nri.socketPath, ...options });
    await node.said(pod, 'IoLimitApplied');
    await eventually(() => assert.ok(nri.plugin && node.api.openWatches === 4));
    node.api.failWith = failWith;
    node.api.endWatches();
    await skipUntil(async () => assert.equal((await sidecar.pods())[0].volumes[0].reason, 'Stale'));
    return sidecar;
  }
  const skipUntil = (check) => eventually(() => (clock.tick(2000), check()), { timeoutMs: 600_000 });

  for (const [resource, what, check] of [
    ['pods', 'the pod', 'pods'],
    ['persistentvolumeclaims', 'PVC db-0-data', 'claims'],
    ['storageclasses', 'StorageClass fast', 'storage classes'],
  ]) {
    it(`shows in the state, an Event and /readyz once the rights to ${resource} are lost, and the limit stays`, async () => {
      const sidecar = await breakWatches(({ path }) => path.endsWith(resource) && 403, { pendingGraceMs: 0 });
      const [, warning] = await node.said(pod, 'IoLimitApplied', 'IoLimitPending');
      assert.match(warning, new RegExp(`changes to ${what} go unseen: .*HTTP 403`));
      const labels = { key: 'write-bps', state: 'pending', reason: 'Stale' };
      assert.equal(sampleValue(await sidecar.metrics(), 'ration_blkio_limit_state', labels), 1);
      assert.match((await sidecar.get('/readyz')).body, new RegExp(`^${check}: .*HTTP 403`, 'm'));
      assert.deepEqual(node.rules(pod), [wbps(10)]);
      await nri.event('CreateContainer', pod.container);

      node.api.failWith = undefined;
      await skipUntil(async () => assert.equal((await sidecar.get('/readyz')).status, 200));
      await sidecar.volume({ state: 'applied' });
      await node.said(pod, 'IoLimitApplied', 'IoLimitPending', 'IoLimitApplied');
    });
  }

  it('sends no Event for an outage of the API server, and a starting container ends the back-off after it', async () => {
    const sidecar = await breakWatches(503, { pendingGraceMs: 5000 });
    // From here on no time passes, so no back-off ends by itself.
    clock.setTickMode({ mode: 'manual' });
    node.api.failWith = undefined;
    const fresh = node.addPod({ name: 'fresh', volumes });
    await nri.event('CreateContainer', fresh.container).catch(() => undefined);
    const polls = setInterval(25);
    while (node.rules(fresh).length === 0) await polls.next();
    await polls.return();
    clock.setTickMode({ mode: 'interval', delta: 5 });
    assert.deepEqual(node.rules(fresh), [wbps(10)]);
    await eventually(async () => assert.equal((await sidecar.get('/readyz')).status, 200));
    await node.said(fresh, 'IoLimitApplied');
    await node.said(pod, 'IoLimitApplied');
  });
});
