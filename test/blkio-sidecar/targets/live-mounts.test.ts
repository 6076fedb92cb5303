import assert from 'node:assert/strict';
import { LiveMounts } from '../../../blkio-sidecar/targets/live-mounts.ts';
import { useScratch, writeTree } from '../../scratch.ts';

describe("a process's live mounts", () => {
  const scratch = useScratch();

  it('are the same map until a mount changes, so that nothing derived from them is made again', () => {
    const proc = scratch.dir();
    const root = '1 0 8:1 / / rw - ext4 /dev/sda1 rw\n';
    writeTree(proc, { 'self/mountinfo': root });
    const mounts = new LiveMounts(proc, 'self');
    assert.equal(mounts.all(), mounts.all());

    writeTree(proc, { 'self/mountinfo': `${root}2 1 8:2 / /data rw - ext4 /dev/sda2 rw\n` });
    assert.deepEqual([...mounts.all().keys()], ['/', '/data']);
  });
});
