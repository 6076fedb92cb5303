import assert from 'node:assert/strict';
import sinon from 'sinon';
import { RequestMemory } from '../../../monitor/extender/request-memory.ts';

describe("the requests' memory", () => {
  afterEach(() => sinon.restore());

  it('drops whichever has held the most for the longest, and no more than it must', () => {
    const clock = sinon.useFakeTimers({ toFake: ['performance'] });
    const memory = new RequestMemory(100);
    const dropped = [];
    const hold = (name, bytes) => {
      const held = memory.hold('tenant', () => dropped.push(name));
      held.add(bytes);
      return held;
    };
    hold('small and slow', 1);
    const slow = hold('slow', 30);
    hold('finished', 60).release();
    clock.tick(100);
    hold('large', 70);
    slow.add(1000);
    assert.deepEqual(dropped, ['slow']);
    clock.tick(100);
    hold('next', 30);
    assert.deepEqual(dropped, ['slow', 'large']);
  });

  it("drops one of a caller's many small requests before another caller's older one", () => {
    const clock = sinon.useFakeTimers({ toFake: ['performance'] });
    const memory = new RequestMemory(100);
    const dropped = new Set();
    const hold = (caller) => memory.hold(caller, () => dropped.add(caller)).add(1);
    hold('scheduler');
    clock.tick(10);
    for (let count = 0; count < 1000; count++) hold('tenant');
    assert.deepEqual([...dropped], ['tenant']);
  });
});
