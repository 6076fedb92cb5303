import assert from 'node:assert/strict';
import fc from 'fast-check';
import { JsonReader } from '../../../monitor/extender/json-reader.ts';
import { damaged, forAll } from '../../fuzz/fuzz.ts';

const read = (text, how) => JsonReader.read(Buffer.from(text), how);
const wantedOf = (json) => json.object({ wanted: () => json.value() });

describe('fuzzing the JSON reader', () => {
  it('decodes a member as JSON.parse does, whatever lies around it', () =>
    forAll(
      fc.json({ maxDepth: 4, stringUnit: 'binary' }),
      fc.json({ maxDepth: 4 }),
      fc.nat(2),
      (wanted, other, indent) => {
        const spaced = JSON.stringify(JSON.parse(other), null, indent);
        const text = ` {"a\\"\\\\":${spaced} , "WanTed" : ${wanted},"wantex":${other}}\n`;
        assert.deepEqual(read(text, wantedOf), { wanted: JSON.parse(wanted) });
      },
    ));

  it('refuses damaged text only if JSON.parse does, and in words of its own', () =>
    forAll(damaged(Buffer.from('{"a":[1,{"b":"c\\"]"},[],null],"wanted":{"d":[true,-1e3]}}')), (text) => {
      try {
        read(text, wantedOf);
      } catch (error) {
        assert.equal(error.message, 'the request is not JSON');
        assert.throws(() => JSON.parse(text));
      }
    }));

  it('refuses a broken structure in what it passes over, and a member that comes twice', () => {
    for (const other of ['[1,]', '[1}', '{"a"}', '{1:2}', '[1 2]', '"open', '', '[', '1}{"a":1'])
      assert.throws(() => read(`{"other":${other}}`, wantedOf), /is not JSON/, other);
    assert.throws(() => read('{"wanted":1,"WANTED":2}', wantedOf), /"wanted" twice/);
  });
});
