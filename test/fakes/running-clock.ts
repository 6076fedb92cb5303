import sinon from 'sinon';

/**
 * A fake clock that also follows real time, so that sockets and `eventually` work as usual. A test skips a wait with
 * `tickAsync`. Install it before starting what it is to time; it is removed when the test ends.
 */
export function runningClock(scratch) {
  const toFake = ['setTimeout', 'clearTimeout', 'performance'];
  const clock = sinon.useFakeTimers({
    toFake,
    shouldAdvanceTime: true,
    advanceTimeDelta: 5,
    shouldClearNativeTimers: true,
  });
  scratch.defer(() => clock.restore());
  return clock;
}
