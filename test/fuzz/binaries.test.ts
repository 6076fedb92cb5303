import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { readUsageFile, unseenBytes } from '../../device-plugin/enforcement/usage-file.ts';
import { useScratch } from '../scratch.ts';
import { forAll } from './fuzz.ts';

describe('fuzzing binary files', () => {
  const scratch = useScratch();

  it('charges a container no more than it uses, whatever it writes in its usage file', () => {
    const path = join(scratch.dir(), 'ledger');
    const read = (bytes) => (writeFileSync(path, bytes), readUsageFile(path));
    const content = fc.uint8Array({ maxLength: 64, size: 'max' });
    return forAll(content, content, fc.maxSafeNat(), async (before, after, used) => {
      const unseen = unseenBytes(used, await read(before), await read(after));
      assert.ok(Number.isInteger(unseen) && unseen >= 0 && unseen <= used);
    });
  });
});
