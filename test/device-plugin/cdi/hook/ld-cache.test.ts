import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { writeTree } from '../../../scratch.ts';
import { cacheOf as simpleCache } from './binaries.ts';
import { DRIVER as NODE, useLinkerHook } from './hooked-container.ts';

const LDCONFIG = '/sbin/ldconfig';
const DRIVER = ['libcuda.so', 'libcuda.so.1', 'libcuda.so.580.9', 'libnvidia-ml.so.1'];
// Each pair of neighbours is one that a plain string comparison would get wrong.
const OTHERS = ['libz9.so.1', 'libz10.so.1', 'libza.so.1', 'libcuda.so.10', 'libcuda.so.2', 'libcuda-x.so.1'];

describe("glibc's linker cache", () => {
  const { scratch, container } = useLinkerHook();

  /** Gives a function from an image's cache to what the hook makes of it, with the libraries `names`. */
  async function merger(names) {
    const { root, create } = await container({
      driver: { ...NODE, libraries: new Map(names.map((name) => [name, '/dev/null'])) },
    });
    return (cache) => {
      writeTree(root, { 'etc/ld.so.cache': cache });
      const error = create();
      if (error) throw new Error(error);
      return readFileSync(join(root, 'etc/ld.so.cache'));
    };
  }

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
      it(`gets the driver where ldconfig itself would put it, from the ${format} format`, async () => {
        const image = ['/compat/libcuda.so.1', ...OTHERS.map((name) => `/opt/${name}`)];
        const merged = (await merger(DRIVER))(cacheOf(image, format));
        const expected = printed(
          cacheOf([...DRIVER.map((name) => `/usr/lib/kube-ration/${name}`), ...image]),
        );
        assert.equal(expected.length, DRIVER.length + image.length);
        assert.deepEqual(printed(merged), expected);
      });
    }

    it('keeps the entries for newer processors', async () => {
      const cache = cacheOf(['/opt/libfast.so.1', '/opt/glibc-hwcaps/x86-64-v2/libfast.so.1']);
      assert.match(printed(cache).join(), /hwcap: "x86-64-v2"/);
      assert.deepEqual(printed((await merger([]))(cache)), printed(cache));
    });

    it("keeps every entry of this machine's own cache, in its order", async () => {
      const cache = readFileSync('/etc/ld.so.cache');
      assert.deepEqual(printed((await merger([]))(cache)), printed(cache));
    });
  });

  it('has each library once, however often it is added', async () => {
    const merge = await merger(DRIVER);
    const once = merge(simpleCache(['/opt/liba.so.1']));
    assert.deepEqual(merge(once), once);
  });

  it('is refused if it is cut short anywhere', async () => {
    const merge = await merger(['liba.so']);
    const cache = merge('');
    for (let length = 1; length < cache.length; length++)
      assert.throws(() => merge(cache.subarray(0, length)), /cannot read the image's/);
  });
});
