import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import fc from 'fast-check';
import {
  EMPTY_CACHE,
  formatCache,
  parseCache,
  withLibrariesFirst,
} from '../../../../device-plugin/cdi/linker/ld-cache.ts';
import { useScratch, writeTree } from '../../../scratch.ts';

const LDCONFIG = '/sbin/ldconfig';
const DRIVER = ['libcuda.so', 'libcuda.so.1', 'libcuda.so.580.9', 'libnvidia-ml.so.1'];
// Each pair of neighbours is one that a plain string comparison would get wrong.
const OTHERS = ['libz9.so.1', 'libz10.so.1', 'libza.so.1', 'libcuda.so.10', 'libcuda.so.2', 'libcuda-x.so.1'];

describe("glibc's linker cache", () => {
  const scratch = useScratch();

  describe("against this machine's ldconfig", () => {
    before(function () {
      if (!existsSync(LDCONFIG)) this.skip();
    });

    /** The cache that ldconfig makes for empty libraries at `paths`, whose folders it searches in that order. */
    function cacheOf(paths, format = 'new') {
      const root = scratch.dir();
      writeTree(root, {
        'etc/ld.so.conf': [...new Set(paths.map(dirname))].filter((dir) => !/hwcaps/.test(dir)).join('\n'),
      });
      for (const path of paths) {
        const soname = path.split('/').at(-1);
        const built = join(root, soname);
        if (!existsSync(built))
          execFileSync('cc', ['-shared', '-xc', '/dev/null', `-Wl,-soname,${soname}`, '-o', built]);
        mkdirSync(dirname(join(root, path)), { recursive: true });
        copyFileSync(built, join(root, path));
      }
      execFileSync(LDCONFIG, ['-r', root, '-X', '-c', format], { stdio: 'pipe' });
      return readFileSync(join(root, 'etc/ld.so.cache'));
    }

    function printed(cache) {
      const file = join(scratch.dir(), 'cache');
      writeFileSync(file, cache);
      return execFileSync(LDCONFIG, ['-p', '-C', file], { encoding: 'utf8' }).match(/^\t.*/gm);
    }

    for (const format of ['new', 'compat']) {
      it(`gets the driver where ldconfig itself would put it, from the ${format} format`, () => {
        const image = ['/compat/libcuda.so.1', ...OTHERS.map((name) => `/opt/${name}`)];
        const merged = withLibrariesFirst(parseCache(cacheOf(image, format)), '/driver', DRIVER);
        const expected = printed(cacheOf([...DRIVER.map((name) => `/driver/${name}`), ...image]));
        assert.equal(expected.length, DRIVER.length + image.length);
        assert.deepEqual(printed(formatCache(merged)), expected);
      });
    }

    it('keeps the entries for newer processors', () => {
      const cache = cacheOf(['/opt/libfast.so.1', '/opt/glibc-hwcaps/x86-64-v2/libfast.so.1']);
      assert.match(printed(cache).join(), /hwcap: "x86-64-v2"/);
      assert.deepEqual(printed(formatCache(parseCache(cache))), printed(cache));
    });

    it("keeps every entry of this machine's own cache, in its order", () => {
      const cache = readFileSync('/etc/ld.so.cache');
      assert.deepEqual(
        printed(formatCache(withLibrariesFirst(parseCache(cache), '/driver', []))),
        printed(cache),
      );
    });
  });

  it('has each library once, however often it is added', () => {
    const once = withLibrariesFirst(EMPTY_CACHE, '/driver', DRIVER);
    assert.deepEqual(withLibrariesFirst(parseCache(formatCache(once)), '/driver', DRIVER), once);
  });

  it('is refused if it is cut short anywhere', () => {
    const cache = formatCache({
      ...withLibrariesFirst(EMPTY_CACHE, '/driver', DRIVER),
      hwcaps: ['x86-64-v2'],
    });
    for (let length = 0; length < cache.length; length++)
      assert.throws(() => parseCache(cache.subarray(0, length)));
  });

  it('is refused, or can be written again, whichever of its bytes are damaged', () => {
    const cache = formatCache(withLibrariesFirst(EMPTY_CACHE, '/driver', DRIVER));
    const damage = fc.array(fc.tuple(fc.nat(cache.length - 1), fc.nat(255)), { maxLength: 4 });
    fc.assert(
      fc.property(damage, (changes) => {
        const damaged = Buffer.from(cache);
        for (const [offset, byte] of changes) damaged[offset] = byte;
        let parsed;
        try {
          parsed = parseCache(damaged);
        } catch (error) {
          return assert.match(error.message, /^it |a name|out of range|outside/);
        }
        assert.deepEqual(parseCache(formatCache(parsed)), parsed);
      }),
    );
  });
});
