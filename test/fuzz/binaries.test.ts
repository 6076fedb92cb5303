import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { readElfExports, readElfNote } from '../../device-plugin/cdi/linker/elf-exports.ts';
import { readUsageFile, unseenBytes } from '../../device-plugin/enforcement/usage-file.ts';
import { linkLibrary } from '../../device-plugin/cdi/linker/link-library.ts';
import { LIBCUDA } from '../../device-plugin/native/stand-ins.ts';
import {
  EMPTY_CACHE,
  formatCache,
  parseCache,
  withLibrariesFirst,
} from '../../device-plugin/cdi/linker/ld-cache.ts';
import { addLibrary, NOTE, noteSource } from '../images/cuda-compat.ts';
import { useScratch } from '../scratch.ts';
import { damaged, forAll, unlessRefused } from './fuzz.ts';

/** Our own words, and not those of a read outside a buffer. */
const REFUSAL = /^(it|its|a name) /;

describe('fuzzing binary files', () => {
  const scratch = useScratch();

  it("refuses an image's damaged linker cache, or can write it again", () => {
    const sample = withLibrariesFirst({ ...EMPTY_CACHE, hwcaps: ['x86-64-v3'] }, '/lib', [
      'libc.so.6',
      'libm.so',
    ]);
    return forAll(damaged(formatCache(sample)), async (file) => {
      const cache = await unlessRefused(REFUSAL, () => parseCache(file));
      if (cache) assert.deepEqual(parseCache(formatCache(cache)), cache);
    });
  });

  it("refuses an image's damaged libcuda, or gives a note that is in it", async () => {
    const path = await addLibrary(scratch.dir(), 'libcuda.so.1', '595.1', noteSource(NOTE));
    const read = () => readElfNote(path, '.note.cuda.fwd_compatibility');
    assert.deepEqual(JSON.parse(await read()), NOTE);
    await forAll(damaged(readFileSync(path)), async (file) => {
      writeFileSync(path, file);
      const note = (await unlessRefused(REFUSAL, read)) ?? '';
      for (const part of note.match(/[ -~]+/g) ?? []) assert.ok(file.includes(part));
    });
  });

  it('refuses a damaged driver library, or lists names that are in it', async () => {
    const path = join(scratch.dir(), 'libcuda.so');
    const exported = { machine: 62, functions: ['cuInit', 'cuMemAlloc_v2'] };
    const sample = linkLibrary(exported, LIBCUDA);
    writeFileSync(path, sample);
    assert.deepEqual(await readElfExports(path), exported);
    await forAll(damaged(sample), async (file) => {
      writeFileSync(path, file);
      const found = await unlessRefused(REFUSAL, () => readElfExports(path));
      for (const name of found?.functions ?? []) assert.ok(file.includes(`${name}\0`, 'latin1'));
    });
  });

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
