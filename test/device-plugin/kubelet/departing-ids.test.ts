import assert from 'node:assert/strict';
import sinon from 'sinon';
import { DEPARTURE_MS, DepartingIds } from '../../../device-plugin/kubelet/departing-ids.ts';
import { LINGER_MS } from '../../../device-plugin/kubelet/spare-ids.ts';
import { eventually } from '../../eventually.ts';
import { runningClock } from '../../fakes/running-clock.ts';
import { useScratch } from '../../scratch.ts';
import { gpu, MEMORY } from '../gpu-pod.ts';
import { useSimulatedNode } from '../simulated-node.ts';

describe('a device ID that leaves the list', () => {
  const node = useSimulatedNode();
  const scratch = useScratch();

  it('is unhealthy first, and each time for the whole period', () => {
    const clock = sinon.useFakeTimers();
    scratch.defer(() => clock.restore());
    const departing = new DepartingIds(() => {});
    const sent = (letters) => {
      const { ids, unhealthy } = departing.addTo({ ids: [...letters], unhealthy: new Set() });
      return ids.map((id) => (unhealthy.has(id) ? id.toUpperCase() : id)).join('');
    };
    assert.deepEqual([sent('abc'), sent('a')], ['abc', 'aBC']);
    clock.tick(DEPARTURE_MS - 1);
    assert.deepEqual([sent('ab'), sent('a')], ['abC', 'aCB']);
    clock.tick(1);
    assert.equal(sent('a'), 'aB');
    clock.tick(DEPARTURE_MS);
    assert.equal(sent('a'), 'a');
    clock.restore();
  });

  it('is so for kubelet too, when a refused pod has gone', async () => {
    const clock = runningClock(scratch);
    await node.startAgent();
    const typo = await node.admit('typo', gpu(30, 100));
    await node.allocatable(230, 224);
    node.api.remove(typo);
    const counts = () => [node.kubelet.devices(MEMORY).length, node.kubelet.unhealthy(MEMORY).length];
    await eventually(async () => assert.deepEqual((await node.status()).shares, []));
    const seen = new Set();
    for (let ms = 0; ms < 2 * (LINGER_MS + DEPARTURE_MS) && !seen.has('124,0'); ms += 1000) {
      await clock.tickAsync(1000);
      await node.status();
      seen.add(counts().join());
    }
    assert.deepEqual([...seen], ['224,0', '124,100', '124,0']);
  });
});
