import assert from 'node:assert/strict';
import sinon from 'sinon';
import { WorkQueue } from '../../../shared/kube/index.ts';

describe('WorkQueue', () => {
  let clock;
  beforeEach(() => {
    clock = sinon.useFakeTimers();
    sinon.stub(Math, 'random').returns(0);
  });
  afterEach(() => sinon.restore());

  /** Each run takes 10 ms, and `outcome` decides how it ends. */
  function queueOf(outcome, options) {
    const [runs, errors] = [[], []];
    const work = async (key) => {
      runs.push(`${key}@${clock.now}`);
      await new Promise((resolve) => setTimeout(resolve, 10));
      return outcome(key);
    };
    const onError = (key, error) => errors.push(`${key}: ${error.message}`);
    return {
      runs,
      errors,
      queue: new WorkQueue({ work, onError, backoff: { initialMs: 100, maxMs: 400 }, ...options }),
    };
  }

  it('runs a key once more, and never beside itself, however often it is added meanwhile', async () => {
    const { queue, runs } = queueOf(() => 'done', { concurrency: 2 });
    for (const key of ['a', 'a', 'a', 'b', 'c']) queue.add(key);
    await clock.tickAsync(1000);
    assert.deepEqual(runs, ['a@0', 'b@0', 'a@10', 'c@10']);
  });

  it('backs off a failing key up to the cap, and lets others pass', async () => {
    const { queue, runs, errors } = queueOf((key) =>
      key === 'a' ? Promise.reject(new Error('no')) : 'done',
    );
    queue.add('a');
    queue.add('b');
    await clock.tickAsync(1200);
    assert.deepEqual(runs, ['a@0', 'b@10', 'a@110', 'a@320', 'a@730', 'a@1140']);
    assert.equal(errors[0], 'a: no');
  });

  it('cuts a back-off short when the key is added, and starts it anew after a success', async () => {
    const outcomes = ['retry', 'retry', 'done', 'retry', 'done'];
    const { queue, runs } = queueOf(() => outcomes.shift());
    queue.add('a');
    await clock.tickAsync(150);
    queue.add('a');
    await clock.tickAsync(850);
    queue.add('a');
    await clock.tickAsync(1000);
    assert.deepEqual(runs, ['a@0', 'a@110', 'a@150', 'a@1000', 'a@1110']);
  });

  it('lets a key rest after each run, and an urgent one wait only for its own run', async () => {
    const { queue, runs } = queueOf(() => 'done', { restMs: () => 100 });
    for (const key of ['a', 'a', 'b']) queue.add(key);
    await clock.tickAsync(115);
    queue.addUrgent('a');
    queue.addUrgent('c');
    await clock.tickAsync(1000);
    assert.deepEqual(runs, ['a@0', 'b@10', 'a@110', 'c@115', 'a@120']);
  });

  it('finishes what runs when stopped, and starts nothing more', async () => {
    const { queue, runs } = queueOf(() => 'retry');
    queue.add('a');
    queue.add('b');
    const stoppedAt = queue.stop().then(() => clock.now);
    queue.add('c');
    await clock.tickAsync(1000);
    assert.deepEqual([runs, await stoppedAt, clock.countTimers()], [['a@0'], 10, 0]);
  });
});
