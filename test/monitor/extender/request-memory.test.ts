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
      const held = memory.hold(() => dropped.push(name));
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
});
