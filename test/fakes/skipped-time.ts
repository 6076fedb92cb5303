import sinon from 'sinon';

/** Gives a function that moves `performance.now` on by some milliseconds, until the test ends. No timer fires. */
export function timeSkipper(scratch) {
  const now = performance.now.bind(performance);
  let skipped = 0;
  const stub = sinon.stub(performance, 'now').value(() => now() + skipped);
  scratch.defer(() => stub.restore());
  return (ms) => void (skipped += ms);
}
