import assert from 'node:assert/strict';
import { existsSync, readdirSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { inWorkFolder } from '../../../device-plugin/verify/work-folder.ts';
import { useScratch, writeTree } from '../../scratch.ts';

describe("`ration verify`'s folder, beside a state folder that is noexec", () => {
  const scratch = useScratch();

  function folderWith(stateDir, optionsOfRoot) {
    const procRoot = scratch.dir();
    const mounts = `1 1 0:1 / / ${optionsOfRoot} - ext4 a rw\n2 1 0:2 / ${stateDir} rw,noexec - ext4 b rw\n`;
    writeTree(procRoot, { 'self/mountinfo': mounts });
    return inWorkFolder(stateDir, async (folderOf) => dirname(folderOf(0)), procRoot);
  }

  it('is a temporary one, which goes afterwards', async () => {
    const stateDir = scratch.dir();
    const folder = await folderWith(stateDir, 'rw');
    assert.deepEqual([dirname(folder), existsSync(folder), readdirSync(stateDir)], [tmpdir(), false, []]);
  });

  it('is refused, with the fix, if that is noexec too', () =>
    assert.rejects(folderWith(scratch.dir(), 'rw,noexec'), /are mounted noexec: set TMPDIR/));
});
