import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import sinon from 'sinon';
import { PassQueue } from '../../blkio-sidecar/pass-queue.ts';
import { recordingLog } from '../fakes/agent-service.ts';

describe('the queue of passes', () => {
  let clock, passes;
  beforeEach(() => {
    clock = sinon.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
    passes = [];
  });
  afterEach(() => sinon.restore());

  const queueOf = (pass = async () => 'done') =>
    new PassQueue({
      pass: (uid) => (passes.push(uid), pass(uid)),
      sizeOf: (uid) => (uid === 'large' ? 195 : 5),
      log: recordingLog(),
    });
  const count = (uid) => passes.filter((each) => each === uid).length;

  it('slows a pod that keeps changing by its size, and no other pod, nor its own start', async () => {
    const queue = queueOf();
    for (let n = 0; n < 1000; n++) {
      for (const uid of ['small', 'large']) queue.add(uid);
      await queue.idle();
      clock.tick(10);
    }
    // 10 s have passed, and each was allowed 10 s more.
    assert.deepEqual([count('small'), count('large')], [200, 10]);
    await queue.idle();
    for (const uid of ['large', 'quiet']) queue.add(uid);
    await queue.idle();
    assert.deepEqual([count('large'), count('quiet')], [11, 1]);
    await queue.runNow('large');
    assert.equal(count('large'), 12);
  });

  it('lets a starting container go first, even while every other pass is stuck', async () => {
    const queue = queueOf((uid) =>
      uid === 'starting' ? Promise.resolve('done') : new Promise(() => undefined),
    );
    for (let n = 0; n < 100; n++) queue.add(`stuck-${n}`);
    await queue.runNow('starting');
    assert.deepEqual(passes, ['starting']);
  });

  it('runs one pass in each turn of the event loop', async () => {
    const queue = queueOf();
    for (let n = 0; n < 10; n++) queue.add(`pod-${n}`);
    while (passes.length === 0) await nextTurn();
    assert.equal(passes.length, 1);
    await queue.idle();
    assert.equal(passes.length, 10);
  });
});
