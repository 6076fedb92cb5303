import assert from 'node:assert/strict';
import { readNodeRequests } from '../../../device-plugin/devices/node-annotations.ts';

const GPUS = ['GPU-cfbd6ca2-5f85', 'GPU-cfbd0000-1111', 'GPU-12345678-aaaa'].map((uuid, index) => ({
  uuid,
  index,
}));
const indexesOf = (uuids) => GPUS.filter(({ uuid }) => uuids.has(uuid)).map(({ index }) => index);
const read = (name, value, missing = []) =>
  readNodeRequests({ [`kube-ration.io/${name}`]: value }, GPUS, missing);

describe("a node's GPU annotations", () => {
  for (const [value, indexes] of [
    ['', []],
    [' 0 , 2,\n', [0, 2]],
    ['0 1', [0, 1]],
    ['1-7', [1, 2]],
    ['0 - 2', [0, 1, 2]],
    ['ALL', [0, 1, 2]],
    ['GPU 1; gpu2', [1, 2]],
    ['["0", "GPU-12345678-aaaa"]', [0, 2]],
    ['gpu-CFBD6CA2', [0]],
    ['cfbd0, 12345678', [1, 2]],
  ]) {
    it(`take ${JSON.stringify(value)} for GPUs ${indexes}`, () => {
      const { cordon, ignored } = read('gpu-cordon', value);
      assert.deepEqual([indexesOf(cordon), ignored], [indexes, []]);
    });
  }

  for (const entry of ['3', '-1', '2-0', 'true', 'GPU-1', 'GPU-cfbd', 'GPU-deadbeef', '1.0']) {
    it(`say that "${entry}" names no GPU, and apply the rest`, () => {
      const { drain, ignored } = read('gpu-drain', `${entry},0`);
      assert.deepEqual([indexesOf(drain), ignored.length], [[0], 1]);
      assert.ok(ignored[0].startsWith(`kube-ration.io/gpu-drain: "${entry}" names no GPU`), ignored[0]);
    });
  }

  it('are quoted short and without control characters', () => {
    const [message] = read('gpu-cordon', `\u001b\u009b\u202e${'x'.repeat(200_000)}`).ignored;
    assert.match(message, /: "\?\?\?x{197}…" names no GPU/);
  });

  it('retire only a missing GPU, and only by its UUID', () => {
    const { retire, ignored } = read('gpu-retire', '1,GPU-cfbd6ca2,GPU-12345678', [GPUS[0], GPUS[1]]);
    assert.deepEqual(indexesOf(retire), [0]);
    assert.match(ignored[0], /"1, GPU-12345678" is not the UUID of a missing GPU/);
  });

  it('name a key that is misspelt', () => {
    assert.match(read('gpu-cordoned', '0').ignored[0], /gpu-cordoned" has no effect on a node, which takes/);
  });
});
