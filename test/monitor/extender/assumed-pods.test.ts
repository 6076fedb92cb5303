import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import {
  AssumedPods,
  MAX_ASSUMED_PODS,
  MAX_WAITING_FILTERS,
} from '../../../monitor/extender/assumed-pods.ts';

describe('assumed pods', () => {
  let assumed, abort;
  const waits = (caller, node) =>
    Promise.race([
      assumed.waitForOthers(caller, 'next', [node], abort.signal).then(() => false),
      setImmediate(true),
    ]);
  beforeEach(() => ([assumed, abort] = [new AssumedPods(60_000), new AbortController()]));
  afterEach(() => abort.abort());

  it("hold up only their own caller, and another's flood takes none of them away", async () => {
    assumed.assume('scheduler', 'real', ['a']);
    const count = 10 * MAX_ASSUMED_PODS;
    for (let index = 0; index < count; index++) assumed.assume('tenant', `${index}`, [`n${index}`]);
    assumed.assume('another tenant', 'real', []);
    assert.deepEqual(
      [await waits('scheduler', `n${count - 1}`), await waits('scheduler', 'a')],
      [false, true],
    );
    const oldest = count - MAX_ASSUMED_PODS;
    assert.deepEqual(
      [await waits('tenant', `n${oldest - 1}`), await waits('tenant', `n${oldest}`)],
      [false, true],
    );
  });

  it('keep few filters of a caller waiting, and none whose request is dropped', async () => {
    assumed.assume('tenant', 'u', ['a']);
    const waiting = await Promise.all(
      Array.from({ length: 10 * MAX_WAITING_FILTERS }, () => waits('tenant', 'a')),
    );
    assert.equal(waiting.filter(Boolean).length, MAX_WAITING_FILTERS);
    abort.abort();
    abort = new AbortController();
    assert.equal(await waits('tenant', 'a'), true);
  });
});
