import assert from 'node:assert/strict';
import { runLoad } from '../../../blkio-sidecar/calibrate/load.ts';

/** A disk on a clock of its own, which lets `perSecond` requests through in slices of 100 ms, and `burst` more at first. */
function throttledQueue({ perSecond, burst = 0, depth = 64 }) {
  let [ms, credit] = [0, burst];
  const queue = {
    inFlight: 0,
    now: () => ms,
    fill: (wanted) => void (queue.inFlight = Math.max(queue.inFlight, Math.min(wanted, depth))),
    reap() {
      if (credit < 1) [ms, credit] = [ms + 100, credit + perSecond / 10];
      const ended = Math.min(Math.floor(credit), queue.inFlight);
      [credit, queue.inFlight] = [credit - ended, queue.inFlight - ended];
      return ended;
    },
  };
  return queue;
}

const run = (queue, signal = new AbortController().signal) =>
  runLoad({ queue, nextOffset: () => 0, ms: 5000, signal, now: queue.now });

describe('runLoad', () => {
  for (const perSecond of [1, 7, 400, 20_000]) {
    it(`measures ${perSecond} requests a second through a throttle's slices and its first burst`, async () => {
      const { perSecond: got } = await run(throttledQueue({ perSecond, burst: Math.ceil(perSecond / 2) }));
      assert.ok(Math.abs(got / perSecond - 1) < 0.03, `${got}`);
    });
  }

  it('ends soon after its time on a slow disk, with nothing in flight', async () => {
    const queue = throttledQueue({ perSecond: 2 });
    const { requests } = await run(queue);
    assert.ok(queue.now() <= 6500, `${queue.now()} ms`);
    assert.equal(queue.inFlight, 0);
    assert.equal(requests, Math.floor(queue.now() / 500));
  });

  it('stops when it is aborted', async () => {
    const queue = throttledQueue({ perSecond: 100 });
    await assert.rejects(run(queue, AbortSignal.abort(new Error('stopped'))), /stopped/);
    assert.ok(queue.now() <= 200);
  });
});
