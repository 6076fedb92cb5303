import assert from 'node:assert/strict';
import { BlkioCheckpoint } from '../../blkio-sidecar/checkpoint.ts';
import { createLogger } from '../../shared/service/index.ts';

const EMPTY = { pods: [], claims: [], storageClasses: [], drivers: [], inherited: null };
const remembering = (uid, limit) => ({ lastGood: [{ uid, values: { 'write-bps': limit } }] });

describe("the sidecar's checkpoint", () => {
  it("gives a new pod a claim's last good values from its other pods, as those come, change and go", () => {
    const checkpoint = new BlkioCheckpoint({ value: EMPTY }, [], createLogger('blkio', 'silent'));
    const limitOf = (claim) => checkpoint.lastGood(claim, 'new')['write-bps'];
    assert.equal(limitOf('claim'), undefined);

    checkpoint.setPod('first', remembering('claim', '1Mi'));
    checkpoint.setPod('second', remembering('claim', '2Mi'));
    assert.equal(limitOf('claim'), '1Mi');

    checkpoint.forgetPod('first');
    assert.equal(limitOf('claim'), '2Mi');

    const adopted = { uid: 'third', owned: [], announced: [], ...remembering('other', '3Mi') };
    checkpoint.adopt({ ...EMPTY, pods: [adopted] });
    assert.equal(limitOf('other'), '3Mi');
  });
});
