import assert from 'node:assert/strict';
import fc from 'fast-check';
import { ListSplitter } from '../../shared/kube/list-splitter.ts';
import { linesBounded } from '../../shared/service/bounded-read.ts';
import { forAll, textOf } from './fuzz.ts';

describe("fuzzing a watch's stream", () => {
  it('gives the same whole lines wherever its chunks are cut, within a character too', () =>
    forAll(textOf('{}', '\n', 'é', '😀'), fc.array(fc.nat(64)), async (text, cuts) => {
      const bytes = Buffer.from(text);
      const chunks = [0, ...cuts.sort((a, b) => a - b)].map((start, i) => bytes.subarray(start, cuts[i]));
      const lines = [];
      for await (const line of linesBounded(chunks, bytes.length)) lines.push(line);
      assert.deepEqual(lines, text.split('\n').slice(0, -1));
    }));
});

describe('fuzzing a list', () => {
  const text = textOf('{', '}', '[', ']', '"', '\\', 'é', '😀');
  const item = fc.dictionary(text, fc.oneof(text, fc.array(fc.dictionary(text, text), { maxLength: 2 })), {
    maxKeys: 3,
  });

  it('gives the same items and the same rest wherever its chunks are cut', () =>
    forAll(fc.array(item, { maxLength: 3 }), text, fc.integer({ min: 1, max: 40 }), (items, token, size) => {
      const rest = { kind: token, items: [], metadata: { continue: token, more: { of: [{}] } } };
      const bytes = Buffer.from(JSON.stringify({ ...rest, items }, null, size % 2));
      const splitter = new ListSplitter(bytes.length);
      const found = [];
      for (let at = 0; at < bytes.length; at += size)
        found.push(...splitter.take(bytes.subarray(at, at + size)));
      assert.equal(JSON.stringify(found.map((each) => JSON.parse(each))), JSON.stringify(items));
      assert.deepEqual(JSON.parse(splitter.envelope), rest);
    }));

  it('bounds each item, and not their sum', () => {
    const split = (text) => [...new ListSplitter(20).take(Buffer.from(text))];
    const itemOf = (size) => `${'{'.padEnd(size - 1)}}`;
    assert.equal(split(`{"items":[${Array(9).fill(itemOf(20)).join()}]}`).length, 9);
    assert.throws(
      () => split(`{"items":[${itemOf(21)}]}`),
      /an object in the list is over the limit of 20 bytes/,
    );
  });
});
