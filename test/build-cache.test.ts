import assert from 'node:assert/strict';
import { readdirSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { cachedBuild } from './build-cache.ts';
import { useScratch, writeTree } from './scratch.ts';

describe("the tests' cache of compiled C", () => {
  const scratch = useScratch();
  let dir, builds;
  beforeEach(() => {
    [dir, builds] = [scratch.dir(), 0];
    writeTree(dir, { 'main.c': '#include "sub/a.h"\n', 'sub/a.h': '#include "../b.h"\n', 'b.h': '' });
  });
  const fill = (folder) => writeFileSync(join(folder, `build-${++builds}`), '');
  const folderOf = (flags = [], build = fill) =>
    cachedBuild({ sources: [join(dir, 'main.c')], flags, cache: join(dir, 'cache') }, build);
  const get = async (...args) => readdirSync(await folderOf(...args)).join();

  it('builds once for callers that ask at once or later', async () => {
    assert.deepEqual([...(await Promise.all([get(), get()])), await get()], Array(3).fill('build-1'));
    assert.equal(builds, 1);
  });

  it('builds again when a flag changes, or a header at any depth', async () => {
    assert.deepEqual([await get(), await get(['-g'])], ['build-1', 'build-2']);
    writeTree(dir, { 'b.h': 'int b;' });
    assert.equal(await get(), 'build-3');
  });

  it('keeps nothing of a build that failed', async () => {
    const failing = (folder) => (fill(folder), Promise.reject(new Error('syntax error')));
    await assert.rejects(get([], failing), /syntax error/);
    assert.equal(await get(), 'build-2');
  });

  it('drops a build that has long been unused', async () => {
    utimesSync(await folderOf(), 0, 0);
    assert.deepEqual([await get(['-g']), await get()], ['build-2', 'build-3']);
  });
});
