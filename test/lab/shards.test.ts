import assert from 'node:assert/strict';
import { shards } from './shards.ts';

describe('the division of test files between labs', () => {
  it('gives each file to one lab, also one whose time is not known, and balances the times', () => {
    const seconds = { a: 40, b: 100, c: 10, d: 10, gone: 500 };
    assert.deepEqual(shards(['new', 'd', 'c', 'b', 'a'], seconds, 2), [
      ['b', 'c'],
      ['a', 'd', 'new'],
    ]);
  });

  it('leaves no lab without a file, as mocha would run them all there', () => {
    assert.deepEqual(shards(['a'], {}, 3), [['a']]);
  });
});
